"""APScheduler with its SQLAlchemy store, as a program: DSN JOBS DUE."""

from __future__ import annotations

import sys
import threading
from datetime import datetime, timezone

import psycopg
from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import create_engine

this_thread = threading.local()


def insert(dsn: str, job: int) -> None:
    if not hasattr(this_thread, "conn"):
        this_thread.conn = psycopg.connect(dsn, autocommit=True)
    this_thread.conn.execute("INSERT INTO hits (job) VALUES (%s)", [job])


def main(dsn: str, jobs: int, due: datetime) -> None:
    engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(dsn))
    scheduler = BackgroundScheduler(
        jobstores={"default": SQLAlchemyJobStore(engine=engine)},
        job_defaults={"misfire_grace_time": None},  # by default it drops a job that is a second late
        timezone=timezone.utc,
    )
    scheduler.start(paused=True)
    for job in range(1, jobs + 1):
        scheduler.add_job(insert, "cron", [dsn, job], hour=due.hour, minute=due.minute, second=due.second)
    scheduler.resume()
    print("ready", flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), datetime.fromtimestamp(int(sys.argv[3]), timezone.utc))
