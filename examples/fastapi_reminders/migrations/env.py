import asyncio

from alembic import context
from reminders.database import Base, engine

import pg_recurring


def run_migrations(connection):
    context.configure(connection=connection, target_metadata=Base.metadata)
    with context.begin_transaction():
        context.run_migrations()


async def main():
    async with engine.connect() as connection:
        await connection.run_sync(run_migrations)
    await engine.dispose()


pg_recurring.migrate(engine.url)
asyncio.run(main())
