from shop.tasks import task
from shop.urls import urlpatterns  # noqa: F401


@task
def from_a_view():
    return "found"
