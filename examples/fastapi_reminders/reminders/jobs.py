from datetime import timedelta
from zoneinfo import ZoneInfo

from pg_recurring import App, AsyncClient, Fail, Run
from reminders.database import Message, Reminder, Session

app = App("reminders", time_zone=ZoneInfo("Europe/Berlin"), timeout=timedelta(minutes=1))


@app.handler(queue="delivery", max_attempts=3)
async def deliver(run: Run) -> None:
    """The message commits together with the run's success, so no crash can deliver it twice."""
    async with Session.begin() as session:
        reminder = await session.get(Reminder, run.args)
        if reminder is None:
            raise Fail(f"reminder {run.args} is gone")
        session.add(Message(text=reminder.text, delivered_at=run.scheduled_for))
        await session.delete(reminder)
        await AsyncClient(session).complete(run.run_id, run.token)
    print("delivered reminder", run.args)


@app.job(timedelta(hours=1), transactional=True)
async def tidy_inbox(run: Run) -> dict[str, int]:
    """The same guarantee without a session: the worker's own connection commits when the function returns."""
    cutoff = run.scheduled_for - timedelta(days=30)
    removed = await run.async_connection.execute("DELETE FROM inbox WHERE delivered_at < %s", [cutoff])
    return {"removed": removed.rowcount}
