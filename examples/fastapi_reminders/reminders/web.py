import asyncio
from contextlib import asynccontextmanager

from fastapi import FastAPI
from pydantic import AwareDatetime, BaseModel
from sqlalchemy import select

from pg_recurring import AsyncClient
from reminders.database import Message, Reminder, Session, engine
from reminders.jobs import app, deliver


@asynccontextmanager
async def lifespan(_: FastAPI):
    await asyncio.to_thread(app.start, engine.url, concurrency=2)
    yield
    await asyncio.to_thread(app.stop)
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


class NewReminder(BaseModel):
    text: str
    due_at: AwareDatetime


@api.post("/reminders")
async def add_reminder(new: NewReminder) -> int:
    """The reminder and its run are committed together, or neither is."""
    async with Session.begin() as session:
        session.add(reminder := Reminder(text=new.text, due_at=new.due_at))
        await session.flush()
        await deliver.using(session, run_at=new.due_at, key=f"reminder-{reminder.id}").enqueue_async(reminder.id)
    return reminder.id


@api.delete("/reminders/{reminder_id}")
async def remove_reminder(reminder_id: int) -> None:
    async with Session.begin() as session:
        if reminder := await session.get(Reminder, reminder_id):
            await session.delete(reminder)
            await AsyncClient(session).cancel_key(f"reminder-{reminder_id}")


@api.get("/inbox")
async def inbox() -> list[str]:
    async with Session() as session:
        return list(await session.scalars(select(Message.text).order_by(Message.id)))
