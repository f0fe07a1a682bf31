"""Converted crontab lines, run by a real agent. The expected effects are those of Debian's cron."""

import os
import shutil

CRONTAB = r"""
@daily pwd > default-home; echo "$HOME $SHELL $PATH" >> default-home
@daily cat > no-input
PLAIN = two  words
SINGLE='  padded  '
DOUBLE="it's # $HOME"
EMPTY=""
NUMBER=007
PGPASSWORD=from-the-crontab
@daily printf '[\%s]' "$PLAIN" "$SINGLE" "$DOUBLE" "${EMPTY-unset}" "$NUMBER" "$PGPASSWORD" > variables
PLAIN=changed
@daily echo "$PLAIN" > later-variable
@daily cat > input%first%%100\% 'sure' $HOME \n%last
@daily echo 50\% "a  b" 'c\d' e\\\\g > quoting # a comment > elsewhere
@daily echo {job_id} "{run_id}" '${HOME}' ${HOME} ~ > braces
@daily cat > braces-in-input%{scheduled_for}
@daily cat > /dev/null; echo failing; exit 3%input
SHELL=@BASH@
HOME=@OTHER@
@daily echo {a,b} "$PWD" ~ > shell-and-home
@daily read -r line; echo {a,b} "$PWD" "$line" > shell-and-input%hello
HOME=/no/such/folder
@daily echo "$HOME" > "@OTHER@/homeless"
"""


def test_lines_have_their_effect(convert, run_each_job, tmp_path):
    home, other = tmp_path / "home", tmp_path / "other home"
    home.mkdir()
    other.mkdir()
    text = CRONTAB.replace("@BASH@", shutil.which("bash")).replace("@OTHER@", str(other))
    runs = run_each_job(convert(text, "--paused", name="crontab"), os.environ | {"HOME": str(home)})

    assert {path.name: path.read_text() for path in home.iterdir()} == {
        "default-home": f"{home}\n{home} /bin/sh /usr/bin:/bin\n",
        "no-input": "",
        "variables": "[two  words][  padded  ][it's # $HOME][][007][from-the-crontab]",
        "later-variable": "changed\n",
        "input": "first\n\n100% 'sure' $HOME \\n\nlast\n",
        "quoting": "50% a  b c\\d e\\g\n",
        "braces": f"{{job_id}} {{run_id}} ${{HOME}} {home} {home}\n",
        "braces-in-input": "{scheduled_for}\n",
    }
    assert {path.name: path.read_text() for path in other.iterdir()} == {
        "shell-and-home": f"a b {other} {other}\n",
        "shell-and-input": f"a b {other} hello\n",
        "homeless": "/no/such/folder\n",
    }
    assert [(state, output.strip()) for state, output in runs if state != "succeeded"] == [("failed", "failing")]
