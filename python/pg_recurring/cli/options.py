"""Options that several commands share."""

import re
from collections import Counter

import click

_UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_PART = rf"(\d+(?:\.\d+)?) *({'|'.join(sorted(_UNITS, key=len, reverse=True))}) *"

dsn_option = click.option(
    "--dsn",
    metavar="DSN",
    help="The database: a connection string or URL. Default: PG_RECURRING_DSN, then libpq's PG* variables.",
)
"""Passes `dsn: str | None`, for `pg_recurring.base.connection.connect`."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")

owner_option = click.option("--owner", metavar="ROLE", help="The role that owns the job, if it is not you.")

role_option = click.option("--role", metavar="ROLE", help="Work as this role after logging in, as agent --role does.")


def seconds(text: str) -> float:
    """An option's duration, where no database is at hand to read it. A bare number is seconds."""
    if re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        return float(text)
    parts = text.lower().removeprefix("pt")
    if not re.fullmatch(f"(?:{_PART})+", parts):
        raise click.BadParameter(f"{text!r} is not a duration such as 500ms, 30s, '2 minutes' or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, parts))


def refuse_repeats(command: click.Command, ctx: click.Context, words: list[str]) -> None:
    """Given an option twice, Click would take the last value and ignore the others."""
    _, rest, given = command.make_parser(ctx).parse_args(list(words))
    for option, count in Counter(given).items():
        takes_one_value = isinstance(option, click.Option) and not option.multiple and not option.is_flag
        if count > 1 and (takes_one_value or option.secondary_opts):
            ctx.fail(f"Give {' or '.join([option.opts[0], *option.secondary_opts])} only once.")
    if isinstance(command, click.Group) and rest and (inner := command.get_command(ctx, rest[0])):
        refuse_repeats(inner, click.Context(inner, ctx, rest[0], **inner.context_settings), rest[1:])


def examples(*lines: str) -> str:
    """An epilog whose lines Click leaves as they are."""
    return "\n".join(["\b", "Examples:", *(f"  {line}" for line in lines)])
