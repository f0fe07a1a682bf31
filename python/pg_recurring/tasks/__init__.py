"""Ordinary typed functions as handlers. task.py is what users call, and arguments.py converts what they pass."""

from pg_recurring.tasks.task import BoundTask, Task

__all__ = ["BoundTask", "Task"]
