from datetime import timedelta
from zoneinfo import ZoneInfo

from pg_recurring import App, AsyncClient, Fail, current_run
from reminders.database import Message, Reminder, Session

app = App("reminders", time_zone=ZoneInfo("Europe/Berlin"), timeout=timedelta(minutes=1))


@app.task(queue="delivery", max_attempts=3)
async def deliver(reminder_id: int) -> None:
    """The message commits together with the run's success, so no crash can deliver it twice."""
    run = current_run()
    async with Session.begin() as session:
        reminder = await session.get(Reminder, reminder_id)
        if reminder is None:
            raise Fail(f"reminder {reminder_id} is gone")
        session.add(Message(text=reminder.text, delivered_at=run.scheduled_for))
        await session.delete(reminder)
        await AsyncClient(session).complete(run.run_id, run.token)
    print("delivered reminder", reminder_id)


@app.job(timedelta(hours=1))
@app.task(transactional=True)
async def tidy_inbox(keep: timedelta = timedelta(days=30)) -> dict[str, int]:
    """The same guarantee without a session: the worker's own connection commits when the function returns."""
    run = current_run()
    cutoff = run.scheduled_for - keep
    removed = await run.async_connection.execute("DELETE FROM inbox WHERE delivered_at < %s", [cutoff])
    return {"removed": removed.rowcount}
