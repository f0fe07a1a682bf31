from django.core.mail import send_mail
from django.db.models import Sum

from pg_recurring import Retry, Run
from pg_recurring.django import app
from shop.models import Order


@app.job("0 7 * * *", missed="all")
async def daily_total(run: Run) -> dict[str, int]:
    """Covers the time since the occurrence before, also when it runs late or in a backfill."""
    orders = Order.objects.filter(placed_at__gte=run.previous_scheduled_for, placed_at__lt=run.scheduled_for)
    return await orders.aaggregate(cents=Sum("cents", default=0))


@app.job(after="daily_total", max_attempts=5)
def mail_total(run: Run) -> None:
    cents = run.upstream_results["daily_total"]["cents"]
    try:
        send_mail(f"Sales until {run.scheduled_local:%d %B}", f"{cents} cents", None, ["owner@example.org"])
    except ConnectionError as error:
        raise Retry(after=300) from error


app.command("0 3 * * sun", "remove_old_orders", "--days=3650")
