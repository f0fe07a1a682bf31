"""Following the tutorial as a reader would, with some installation of the program."""

import re
import subprocess

from support import wait_for
from tools.cluster import PROJECT

STEPS = re.findall(
    r"^```sh\n(.*?)^```\n(?:```text\n(.*?)^```)?", (PROJECT / "docs/tutorial.md").read_text(), re.M | re.S
)


def comparable(text):
    """Times differ from the page's, and on a whole minute have no seconds. The widths of columns differ too."""
    return " ".join(re.sub(r"[\d-]{10} [\d:]{5,8} \w+|[\d.]+ m?s\b", "TIME", text).split())


def follow(cluster, programs, folder):
    """`programs` is the folder that holds pg-recurring. The reader is the role "app"."""
    cluster.psql("ALTER ROLE app CREATEDB")
    environment = cluster.environment("postgres", "app")
    environment["PATH"] = f"{programs}:{cluster.bin}:{environment['PATH']}"
    options = {"env": environment, "cwd": folder, "text": True, "stderr": subprocess.STDOUT}

    def run(commands):
        return subprocess.run(["sh", "-c", commands], stdout=subprocess.PIPE, **options)

    agent = None
    try:
        for commands, shown in STEPS:
            if commands.startswith("pg-recurring agent"):
                agent = subprocess.Popen(commands.split(), executable=programs / "pg-recurring", **options)
                wait_for(lambda: "succeeded" in run("pg-recurring runs").stdout)
                continue
            if commands.startswith("dropdb"):
                agent.terminate()
                assert agent.wait(60) == 0
            done = run(commands)
            assert shown or done.returncode == 0, done.stdout
            for line in shown.splitlines():
                assert comparable(line) in comparable(done.stdout), done.stdout
            environment.update(re.findall(r"^export (\w+)=(\w+)", commands, re.M))
    finally:
        if agent:
            agent.kill()
            agent.wait()
        cluster.psql("ALTER ROLE app NOCREATEDB")
