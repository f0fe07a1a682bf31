import asyncio
import os
from datetime import datetime, timedelta, timezone

import pytest
from reminders import web
from reminders.database import Session
from reminders.jobs import app
from sqlalchemy import NullPool, text
from sqlalchemy.ext.asyncio import create_async_engine

from pg_recurring.testing import InlineAgent

MORNING = datetime(2030, 1, 1, 9, tzinfo=timezone.utc)


@pytest.fixture
def agent():
    engine = create_async_engine(os.environ["TEST_DATABASE_URL"], poolclass=NullPool)
    Session.configure(bind=engine)

    async def empty_tables():
        async with engine.begin() as connection:
            await connection.execute(text("TRUNCATE reminders, inbox RESTART IDENTITY"))

    asyncio.run(empty_tables())
    with InlineAgent(engine.url, app, start=MORNING - timedelta(hours=1)) as agent:
        yield agent


def test_a_reminder_is_delivered_at_its_time(agent):
    async def story():
        await web.add_reminder(web.NewReminder(text="Water the plants", due_at=MORNING))
        await agent.run_due_async(MORNING - timedelta(seconds=1))
        assert await web.inbox() == []
        await agent.run_due_async(MORNING)
        assert await web.inbox() == ["Water the plants"]

    asyncio.run(story())


def test_the_inbox_is_tidied_after_a_month(agent):
    asyncio.run(web.add_reminder(web.NewReminder(text="Feed the cat", due_at=MORNING)))
    agent.run_due(MORNING)
    [tidied] = agent.run_due(MORNING + timedelta(days=31))
    assert tidied.result == {"removed": 1}
