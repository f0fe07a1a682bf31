import os

INSTALLED_APPS = ["pg_recurring.django", "shop"]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ.get("SHOP_DB_NAME", "shop"),
        "USER": os.environ.get("SHOP_DB_USER", ""),
        "HOST": os.environ.get("SHOP_DB_HOST", ""),
        "CONN_MAX_AGE": 600,
    }
}

TIME_ZONE = "Europe/Berlin"
USE_TZ = True
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
SECRET_KEY = "only for this example"
