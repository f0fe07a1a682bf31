"""pg-recurring systemd-unit."""

from __future__ import annotations

import math
import os
import pwd
import re
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from pg_recurring.agent.settings import Settings
from pg_recurring.base.connection import resolve_dsn
from pg_recurring.base.errors import RecurringError
from pg_recurring.cli.agent import agent_options
from pg_recurring.cli.failures import complain
from pg_recurring.cli.libpq_settings import LibpqSettings
from pg_recurring.config.loading import CONFIG_VARIABLE

_SECRETS_FILE = "/etc/pg-recurring/agent.env"
_UNIT = """\
# Save as /etc/systemd/system/pg-recurring.service, then:
#   systemctl daemon-reload && systemctl enable --now pg-recurring
[Unit]
Description=pg_recurring agent
Wants=network-online.target
After=network-online.target postgresql.service
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
ExecReload=kill -HUP $MAINPID
WorkingDirectory={folder}
{account}
{environment}# Secrets belong here, readable by root alone: PGPASSWORD=... or PG_RECURRING_DSN=...
EnvironmentFile=-{secrets_file}
SyslogIdentifier=pg-recurring
Restart=always
RestartSec=5
WatchdogSec=60
# SIGTERM goes to the agent alone, which lets handlers finish and hands the rest back.
KillMode=mixed
TimeoutStopSec={stop_seconds}
# A handler that runs out of memory fails its run, and not the service.
OOMPolicy=continue

# Command and Python handlers run inside this sandbox too. Open up what they need with "systemctl edit pg-recurring":
#   to write files               ReadWritePaths=/var/backups
#   to use home folders          ProtectHome=no
#   to share /tmp                PrivateTmp=no
#   for Node.js, Java, PHP's JIT MemoryDenyWriteExecute=no
#   for files that others read   UMask=0022
#   for sudo or sendmail         remove every line below, since most of them imply NoNewPrivileges
ProtectSystem=strict
{writable}ProtectHome={protect_home}
PrivateTmp={private_tmp}
UMask=0077
NoNewPrivileges=yes
CapabilityBoundingSet=
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
MemoryDenyWriteExecute=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target"""


@click.command(
    "systemd-unit",
    short_help="Print a hardened systemd unit for the agent.",
    epilog="""\b
Examples:
  pg-recurring systemd-unit --user app --dsn dbname=shop --config recurring.yml \\
      | sudo tee /etc/systemd/system/pg-recurring.service""",
)
@click.option("--user", help="The system account to run as. Default: yours; for root, one that systemd makes up.")
@agent_options
@click.pass_context
def systemd_unit(
    ctx: click.Context, /, user: str | None, dsns: tuple[str, ...], configs: tuple[Path, ...], **options: Any
) -> None:
    """Print a hardened systemd unit that runs this installation's agent.

    It takes the options of `agent`. The unit gets this shell's PG* variables, so it reaches the database that psql
    would. It never holds a password.
    """
    settings = Settings(**{each.name: options[each.name] for each in fields(Settings) if each.name in options})
    caller = pwd.getpwuid(os.getuid()).pw_name if os.getuid() else None
    user = user or caller
    if user and not re.fullmatch(r"[\w.@-]+", user):
        raise RecurringError(f"{user!r} is not the name of an account")
    libpq = LibpqSettings([resolve_dsn(dsn) for dsn in dsns or [None]])
    if libpq.left_out_a_secret:
        hint = f"Put PGPASSWORD=... into {_SECRETS_FILE}, with mode 600, or use the account's ~/.pgpass."
        complain("the password was left out, because everyone can read a unit", hint, "warning")
    files = [os.path.abspath(path) for path in configs or filter(None, [os.environ.get(CONFIG_VARIABLE)])]
    written = [os.path.abspath(value.parent) for value in options.values() if isinstance(value, Path)]
    folder = os.getcwd() if options["apps"] else "/"
    command = [sys.executable, "-m", "pg_recurring", "agent"]
    command += [f"--dsn={dsn}" for dsn in libpq.dsns if dsn or len(libpq.dsns) > 1]
    command += [f"--config={file}" for file in files] + _other_options(ctx, options)

    needed = [sys.executable, os.path.realpath(sys.executable), __file__, folder, *files, *written, *libpq.paths]
    in_tmp, at_home = _any_under(needed, "/tmp", "/var/tmp"), _any_under(needed, "/home", "/root")
    if not user and (in_tmp or at_home):
        hint = "Install under /opt or /usr/local, or name an account with --user."
        complain("an account that systemd makes up may not reach files in a home folder or /tmp", hint, "warning")
    elif user != caller and _any_under(libpq.paths, str(Path.home())):
        hint = "Move them to a folder such as /etc/pg-recurring, and set PGSERVICEFILE and the like to match."
        complain(f"{user} may not be able to read the connection files in your home folder", hint, "warning")
    click.echo(
        _UNIT.format(
            command=" ".join(_quoted(word.replace("$", "$$")) for word in command),
            environment="".join(f"Environment={_quoted('='.join(item))}\n" for item in libpq.variables.items()),
            writable="".join(f"ReadWritePaths={_quoted(path)}\n" for path in written),
            folder=folder.replace("%", "%%"),
            account=f"User={user}" if user else "User=pg-recurring\nDynamicUser=yes",
            secrets_file=_SECRETS_FILE,
            stop_seconds=math.ceil(settings.stop_timeout + 2 * settings.kill_delay + 10),
            # A real account may keep ~/.pgpass there.
            protect_home="read-only" if user or at_home else "yes",
            private_tmp="no" if in_tmp else "yes",
        )
    )


def _other_options(ctx: click.Context, options: dict[str, Any]) -> list[str]:
    words = []
    for option in ctx.command.params:
        name = option.name or ""
        if name in options and ctx.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT:
            for value in options[name] if option.multiple else [options[name]]:
                if isinstance(value, Path):
                    value = os.path.abspath(value)
                shown = f"{value:g}s" if isinstance(value, float) else value
                words.append(option.opts[0] if value is True else f"{option.opts[0]}={shown}")
    return words


def _any_under(paths: list[str], *folders: str) -> bool:
    return any(Path(path).is_relative_to(folder) for path in paths for folder in folders)


def _quoted(word: str) -> str:
    """One word of a setting: systemd.syntax(7), and systemd.unit(5) for %."""
    if re.fullmatch(r"[\w/=:.,+-]+", word, re.ASCII):
        return word
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda found: f"\\x{ord(found[0]):02x}", word)
    return '"' + escaped.replace("%", "%%") + '"'
