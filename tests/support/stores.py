"""A real PostgreSQL and a real S3 server, each of which can be killed and started again."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import urllib.request
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from tests.support.cluster import ROOT, free_port, is_running, until


def _program(name, package):
    found = shutil.which(name, path=(ROOT / ".tools" / package).resolve() / "bin") or shutil.which(name)
    return found or pytest.skip(f"no {name}: run scripts/get-test-programs.sh")


class Postgres:
    """On a unix socket."""

    def __init__(self, *options):
        self._program = _program("postgres", "postgresql")
        self.folder = Path(tempfile.mkdtemp(prefix="tp-", dir="/tmp"))
        # It refuses to run as root.
        self._as = {"user": "nobody", "cwd": self.folder} if os.geteuid() == 0 else {}
        if self._as:
            shutil.chown(self.folder, "nobody")
        self._data = self.folder / "data"
        self._options = ["-c", "listen_addresses=", "-k", self.folder, *options]
        initdb = [Path(self._program).with_name("initdb"), "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([*initdb, "-A", "trust", self._data], check=True, capture_output=True, **self._as)
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://postgres@/{database}?host={self.folder}"

    def new_database(self):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := 'd' + secrets.token_hex(4))}")
        return self.url(name)

    def start(self):
        with (self.folder / "log").open("ab") as log:
            command = [self._program, "-D", self._data, *self._options]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        until(self._answers, 60, "PostgreSQL to start", every=0.05)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True

    def signal(self, number):
        """To the server and to each of its children, which have sessions of their own."""
        self.process.send_signal(signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, text=True).stdout.split()
        for pid in (*children, self.process.pid):
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)
        return children

    def kill(self):
        children = self.signal(signal.SIGKILL)
        self.process.wait()
        until(lambda: not any(map(is_running, children)), what="PostgreSQL to end")

    def close(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)  # Unlike a kill, this frees its shared memory.
            self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


class S3:
    """MinIO, on loopback. `env` tells a client where it is and who asks, so that none looks anywhere else."""

    url = "s3://results"

    def __init__(self, *launcher):
        self._command = *launcher, _program("minio", "minio")
        self.folder = Path(tempfile.mkdtemp(prefix="tp-", dir="/tmp"))
        (self.folder / "data/results").mkdir(parents=True)
        self._address = f"127.0.0.1:{free_port()}"
        self.env = {
            "AWS_ENDPOINT_URL": f"http://{self._address}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "toolpool",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        }
        self.start()

    def start(self):
        env = {"MINIO_ROOT_USER": "toolpool", "MINIO_ROOT_PASSWORD": self.env["AWS_SECRET_ACCESS_KEY"]}
        env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self.folder), "PATH": os.environ["PATH"]}
        with (self.folder / "log").open("ab") as log:
            command = [*self._command, "server", "--quiet", "--address", self._address, self.folder / "data"]
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        until(self._answers, 60, "MinIO to start", every=0.05)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://{self._address}/minio/health/cluster", timeout=2):
            return True

    def objects(self):
        """Each object's path and bytes."""
        from obstore.store import S3Store

        config = {name.lower(): value for name, value in self.env.items() if name != "AWS_ALLOW_HTTP"}
        client = S3Store("results", config=config, client_options={"allow_http": True})
        return {one["path"]: bytes(client.get(one["path"]).bytes()) for one in client.list().collect()}

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
