"""Loading the App that --app names."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from pg_recurring.base.errors import RecurringError

if TYPE_CHECKING:
    from pg_recurring.config.model import Config


def app_config(target: str) -> Config:
    from pg_recurring.app import App
    from pg_recurring.base.targets import resolve

    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        app = resolve(target if ":" in target else f"{target}:app")
    except RecurringError:
        raise
    except Exception as error:
        hint = "Give module:name, such as myapp.jobs:app. Modules are also looked for in the current folder."
        raise RecurringError(f"cannot load --app {target}: {type(error).__name__}: {error}", hint) from error
    if not isinstance(app, App):
        raise RecurringError(f"--app {target} is a {type(app).__name__}, not a pg_recurring.App")
    return app.config()
