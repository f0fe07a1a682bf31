"""A reusable app whose tasks are for a queue that the project has not installed."""

import celery  # noqa: F401
