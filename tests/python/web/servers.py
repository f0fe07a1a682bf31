"""What stands around a dashboard in production: nginx with TLS, and Prometheus. Both listen on loopback only."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import yaml

from support import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _serving(command, port, log):
    def listens():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            wait_for(listens)
            yield
        finally:
            process.kill()


def certificate(folder, name):
    """Makes a self-signed certificate and its key."""
    paths = folder / "certificate.pem", folder / "key.pem"
    options = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}".split()
    names = ["-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run(["openssl", "req", *options, *names, "-out", paths[0], "-keyout", paths[1]], check=True)
    return paths


@contextmanager
def nginx(folder, server_block, port):
    """One process, which keeps all of its files in the folder."""
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    settings = folder / "nginx.conf"
    settings.write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr; events {{}}
        {"user root;" if os.geteuid() == 0 else ""}
        http {{ access_log off; {temporary} {server_block} }}
    """)
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    with _serving([program, "-e", "stderr", "-p", folder, "-c", settings], port, folder / "nginx.log"):
        yield


@contextmanager
def prometheus(folder, configuration):
    """Gives its address."""
    port, settings = free_port(), folder / "prometheus.yml"
    settings.write_text(yaml.safe_dump(configuration))
    options = [
        f"--config.file={settings}",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with _serving(["prometheus", *options], port, folder / "prometheus.log"):
        yield f"http://127.0.0.1:{port}"
