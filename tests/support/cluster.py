"""Real Redis servers and real worker processes, for tests, the chaos run and benchmarks."""

import itertools
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import redis

from tests.support import forking
from tests.support.forking import TOOLPOOL
from toolpool import Pool

ROOT = Path(__file__).parents[2]
KEY = os.environ["TOOLPOOL_ENCRYPTION_KEY"] = "the tests seal secrets with this sentence"
# Every tools module that a test writes starts with this.
PRELUDE = """\
import asyncio, os, signal, sys, time
from toolpool import *
from tests.support.witness import *
"""


def until(condition, timeout=30, what=None, every=0.01):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(every)
    return value


def free_port(and_above=0):
    """Below the range that the system hands out, so that no connection takes it before its server has."""
    while True:
        port = 10_000 + secrets.randbelow(22_000 - and_above)
        with suppress(OSError):
            for wanted in {port, port + and_above}:
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", wanted))
            return port


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def calls(tool, *arguments):
    return [{"name": tool, "arguments": one} for one in arguments]


def statuses(results):
    return [result.status for result in results]


def wait_for_state(pool, state, count=1, **filters):
    def look():
        found = pool.calls(state=state, limit=10_000, **filters)
        return len(found) >= count and found

    return until(look, what=f"{count} calls to be {state}")


def most_at_once(entries):
    """The greatest overlap among witnessed starts and ends."""
    steps = sorted((entry["at"], 1 if entry["what"] == "start" else -1) for entry in entries)
    return max(itertools.accumulate(step for _, step in steps), default=0)


class Redis:
    """A server on a unix socket, with an append-only file, so that it can be killed and started again."""

    def __init__(self, *options, program=None):
        self.folder = Path(tempfile.mkdtemp(prefix="tp-", dir="/tmp"))
        self.socket = str(self.folder / "redis.sock")
        self.url = f"unix://{self.socket}"
        self.client = redis.Redis(unix_socket_path=self.socket, decode_responses=True, retry=None)
        program = program or shutil.which("redis-server") or shutil.which("valkey-server")
        assert program, "no redis-server on PATH: run `make test`"
        self._command = [program, "--port", "0", "--bind", "127.0.0.1", "--unixsocket", self.socket]
        self._command += ["--dir", self.folder, "--save", "", "--appendonly", "yes", "--appendfsync", "always"]
        self._command += ["--logfile", "log", *options]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command)
        until(self._answers, what="Redis to start")

    def _answers(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.client.close()
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class Worker:
    def __init__(self, command, folder, env, log):
        self.log_path = log
        with log.open("wb") as output, open(os.devnull) as nothing:
            self.process = forking.start(command, cwd=folder, env=env, stdin=nothing, stdout=output, stderr=output)
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_path.read_text()

    def wait_until_ready(self, processes=1):
        """A niced chaos run on a busy machine can take minutes over it."""
        until(lambda: self.log.count("worker_ready") >= processes or self.process.poll() is not None, 600, "a worker")
        assert self.process.poll() is None, self.log
        return self

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def drain(self):
        self.process.terminate()
        return self.process.wait(60)


class Cluster:
    """One Redis, the workers started on it, and the file in which their tools witness their own runs.

    Keyword settings such as `lease_seconds=1` become TOOLPOOL_* variables; upper-case ones are passed as they are.
    """

    def __init__(self, folder, server=None):
        self.folder = Path(folder)
        self.redis = server or Redis()
        self.url = self.redis.url
        self.workers = []
        self.settings = {}  # for every process
        self._pools = []
        (self.folder / "witness").touch()

    def env(self, **settings):
        env = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLPOOL_", "OTEL_"))}
        env |= {"TOOLPOOL_URL": self.url, "WITNESS": str(self.folder), "PYTHONPATH": str(ROOT)}
        env["TOOLPOOL_ENCRYPTION_KEY"] = KEY
        settings = self.settings | settings
        return env | {name if name.isupper() else f"TOOLPOOL_{name.upper()}": str(v) for name, v in settings.items()}

    def write(self, source, module="tools"):
        # Python would trust the bytecode of an earlier file of the same size and second.
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)
        (self.folder / f"{module}.py").write_text(PRELUDE + textwrap.dedent(source))

    def launch(self, command, **settings):
        worker = Worker(command, self.folder, self.env(**settings), self.folder / f"worker-{len(self.workers)}.log")
        self.workers.append(worker)
        return worker

    def worker(self, *flags, module="tools", wait=True, **settings):
        worker = self.launch([*TOOLPOOL, "worker", module, *map(str, flags)], **settings)
        return worker.wait_until_ready() if wait else worker

    def serve(self, source, *flags, workers=1, **settings):
        """Writes the tools, starts workers on them, and returns a pool."""
        self.write(source)
        for worker in [self.worker(*flags, wait=False, **settings) for _ in range(workers)]:
            worker.wait_until_ready()
        return self.pool()

    def pool(self, url=None):
        self._pools.append(Pool(url or self.url))
        return self._pools[-1]

    def cli(self, *arguments, input=None, **settings):
        command = [*TOOLPOOL, *map(str, arguments)]
        return forking.run(command, cwd=self.folder, env=self.env(**settings), input=input, timeout=100)

    def python(self, source, *arguments, timeout=60, **settings):
        """Runs a program to its end, in an interpreter of its own."""
        command = [sys.executable, "-P", "-c", PRELUDE + source, *map(str, arguments)]
        return subprocess.run(command, env=self.env(**settings), capture_output=True, text=True, timeout=timeout)

    def status(self):
        return json.loads(self.cli("status", "--json").stdout)

    def worker_with(self, pid):
        return next(worker for worker in self.workers if worker.pid == pid)

    def seen(self, what=None):
        """What tools have witnessed, in order: dicts with `what`, `at`, `pid` and the tool's own fields."""
        lines = (self.folder / "witness").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if what in (None, entry["what"])]

    def wait_for(self, what, count=1):
        return until(lambda: len(found := self.seen(what)) >= count and found, what=f"{count} of {what!r}")

    def open_gate(self, name="gate"):
        (self.folder / name).touch()

    def reset(self):
        (self.folder / "witness").write_text("")
        for gate in self.folder.glob("gate*"):
            gate.unlink()

    def close(self):
        for pool in self._pools:
            pool.close()
        for worker in self.workers:
            worker.kill()
        self.redis.close()
