"""pg_recurring in a Django project: add "pg_recurring.django" to INSTALLED_APPS, and write a jobs.py or a tasks.py.

from pg_recurring.django import app

@app.job("0 7 * * *", transactional=True)
def send_invoices(run): ...
"""

from typing import TYPE_CHECKING

__all__ = ["app"]

if TYPE_CHECKING:
    from pg_recurring.django.project import app
else:

    def __getattr__(name: str) -> object:
        # The App is made from the settings, which may not be loaded yet when this package is imported.
        if name != "app":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from pg_recurring.django.project import app

        return app
