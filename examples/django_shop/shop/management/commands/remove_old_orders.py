from datetime import timedelta

from django.core.management.base import BaseCommand
from django.utils import timezone

from shop.models import Order


class Command(BaseCommand):
    def add_arguments(self, parser):
        parser.add_argument("--days", type=int, required=True)

    def handle(self, days, **options):
        removed, _ = Order.objects.filter(placed_at__lt=timezone.now() - timedelta(days=days)).delete()
        self.stdout.write(f"removed {removed} rows older than {days} days")
