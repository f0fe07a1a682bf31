"""A task's arguments as a JSON object by name, and back. pydantic converts each one by its annotation."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime, timezone
from inspect import Parameter
from types import GenericAlias, SimpleNamespace
from typing import Any, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from pg_recurring.base import jsontext
from pg_recurring.base.errors import InvalidValue, RecurringError

_HINT = "Annotate the parameter with the value's own type. For an object of the database, pass its id."


class Arguments:
    """`*rest` is stored as an array under its own name, and what `**others` takes stands beside the named arguments."""

    def __init__(self, function: Callable[..., object], task: str) -> None:
        self._task = task
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self._adapters = {each.name: self._adapter(function, each) for each in parameters}
        self._others = next((each.name for each in parameters if each.kind is Parameter.VAR_KEYWORD), None)

    def dump(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The JSON object for a call. Raises TypeError as the call would, and InvalidValue for a value that changes.

        Defaults are left out, so those of the code that runs the task apply.
        """
        try:
            given = dict(self.signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f'task "{self._task}": {error}') from None
        others = given.pop(self._others, {}) if self._others else {}
        for name in others.keys() & self._adapters.keys() - {self._others}:
            raise self._invalid(name, "has the name of another parameter")
        return {name: self._dump(name, value) for name, value in (given | others).items()}

    def load(self, stored: object) -> inspect.BoundArguments:
        """The call for a run's `args`. Raises InvalidValue, whose `field` is the parameter at fault."""
        if stored is None:
            stored = {}
        if not isinstance(stored, Mapping):
            raise InvalidValue(f'task "{self._task}": args must be a JSON object, with the arguments by name')
        values = {name: self._load(name, value) for name, value in stored.items()}
        call = self.signature.bind_partial()
        for name, parameter in self.signature.parameters.items():
            if name == self._others:
                call.arguments[name] = values
            elif name in values:
                call.arguments[name] = values.pop(name)
            elif parameter.default is Parameter.empty and parameter.kind is not Parameter.VAR_POSITIONAL:
                raise self._invalid(name, "is missing")
        call.apply_defaults()
        return call

    @staticmethod
    def result(returned: object) -> object:
        """What a task returned, in the form of its arguments. A value with no such form is left for the worker."""
        try:
            return to_jsonable_python(returned)
        except Exception:
            return returned

    def _dump(self, name: str, value: object) -> object:
        adapter = self._adapter_of(name)
        try:
            stored = adapter.dump_python(value, mode="json", round_trip=True, by_alias=True, warnings=False)
            json.dumps(stored, allow_nan=False)
        except (TypeError, ValueError, AttributeError) as error:
            raise self._invalid(name, f"cannot be stored as JSON: {error}", _HINT) from error
        if not _same(value, back := self._load(name, stored)):
            # Only the types are named, because the value may be a secret.
            change = f"this {type(value).__name__} would reach the task as a different {type(back).__name__}"
            raise self._invalid(name, f"would not come back equal: {change}", _HINT)
        return stored

    def _load(self, name: str, stored: object) -> object:
        adapter, text = self._adapter_of(name), jsontext.dumps(stored, jsontext.plain)
        exact = jsontext.loads_for_programs(text)
        # pydantic's JSON reader takes every fraction for a float.
        would_round = exact != json.loads(text, parse_int=jsontext.integer)
        try:
            return adapter.validate_python(exact) if would_round else adapter.validate_json(text)
        except ValidationError as error:
            first = error.errors()[0]
            place = "".join(f"[{step!r}]" for step in first["loc"])
            raise self._invalid(name, f"does not fit{place and ' at '}{place}: {first['msg']}") from None

    def _adapter_of(self, name: str) -> TypeAdapter[Any]:
        if name in self._adapters:
            return self._adapters[name]
        if self._others:
            return self._adapters[self._others]
        raise self._invalid(name, f"is unknown: the task takes {', '.join(self._adapters) or 'none'}")

    def _adapter(self, function: Callable[..., object], parameter: Parameter) -> TypeAdapter[Any]:
        # One annotation at a time: that of the result may name a class that only the type checker imports.
        written = Any if parameter.annotation is Parameter.empty else parameter.annotation
        names = getattr(inspect.unwrap(function), "__globals__", {})
        try:
            hint = get_type_hints(SimpleNamespace(__annotations__={"it": written}), names, include_extras=True)["it"]
            if parameter.kind is Parameter.VAR_POSITIONAL:
                hint = GenericAlias(tuple, (hint, ...))
            return TypeAdapter(hint)
        except Exception as error:
            reason = str(error) if isinstance(error, NameError) else f"JSON cannot be converted to {written}"
            raise RecurringError(
                f'task "{self._task}": parameter "{parameter.name}": {reason}',
                "Use a type that pydantic knows, imported at run time. For an object of the database, take its id.",
            ) from error

    def _invalid(self, name: str, problem: str, hint: str | None = None) -> InvalidValue:
        error = InvalidValue(f'task "{self._task}": argument "{name}" {problem}', hint)
        error.field = name
        return error


def _same(given: Any, back: Any) -> bool:
    """`==`, except in the hour that repeats when clocks go back: Python calls no time in it equal to another zone's."""
    if given == back:
        return True
    if isinstance(given, datetime) and isinstance(back, datetime) and given.tzinfo and back.tzinfo:
        return given.astimezone(timezone.utc) == back.astimezone(timezone.utc)
    if type(given) is not type(back):
        return False
    if isinstance(given, list | tuple):
        return len(given) == len(back) and all(map(_same, given, back))
    if isinstance(given, dict):
        return given.keys() == back.keys() and all(_same(given[key], back[key]) for key in given)
    if is_dataclass(given):
        return all(_same(getattr(given, each.name), getattr(back, each.name)) for each in fields(given))
    if isinstance(given, BaseModel):
        return _same(dict(given), dict(back)) and given.__pydantic_private__ == back.__pydantic_private__
    return False
