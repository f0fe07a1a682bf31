from django.db import connection, transaction
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from pg_recurring.django import app
from shop.jobs import issue_receipt
from shop.models import Order


@require_POST
@transaction.atomic
def place_order(request):
    """The order and its run are committed together, or neither is."""
    order = Order.objects.create(cents=int(request.POST["cents"]))
    run_id = app.enqueue(connection, issue_receipt, {"order": order.pk})
    return JsonResponse({"order": order.pk, "run": run_id})


urlpatterns = [path("orders", place_order)]
