from django.db import models
from django.utils import timezone


class Order(models.Model):
    cents = models.IntegerField()
    placed_at = models.DateTimeField(default=timezone.now)


class Receipt(models.Model):
    order = models.ForeignKey(Order, on_delete=models.CASCADE)
