from django.contrib import admin
from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from shop.models import Order
from shop.tasks import issue_receipt


@require_POST
@transaction.atomic
def place_order(request):
    """The order and its run are committed together, or neither is."""
    order = Order.objects.create(cents=int(request.POST["cents"]))
    run_id = issue_receipt.enqueue(order.pk)
    return JsonResponse({"order": order.pk, "run": run_id})


urlpatterns = [path("orders", place_order), path("admin/", admin.site.urls)]
