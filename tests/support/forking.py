"""Starts `toolpool` commands by forking a process that has imported their modules, which is most of what they cost.

Each is a process of its own, with its own arguments, folder, environment and streams. `pytest --cold` does without.
"""

import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryFile

TOOLPOOL = [sys.executable, "-P", "-m", "toolpool"]
# Python and the libraries read these as they start, so a process that differs in one is not forked.
_READ_EARLY = ("PYTHON", "LANG", "LC_", "TZ", "CELERY", "KOMBU", "OTEL_PYTHON", "SSL", "HOME")
_MODULES = {
    "worker": ("toolpool.cli.worker", "toolpool_shared.tools.loading", "toolpool_workers.worker"),
    "serve": ("toolpool.cli.serve", "toolpool.web.server"),
    "mcp": ("toolpool.cli.mcp", "toolpool.mcp.transports"),
}
_ALWAYS = ("structlog", "cryptography.hazmat.primitives.ciphers.aead")
_BY_SETTING = {
    "TOOLPOOL_HISTORY": ("toolpool_shared.history.sql.writing", "alembic.command"),
    "OTEL_EXPORTER_OTLP_ENDPOINT": ("opentelemetry.exporter.otlp.proto.http.trace_exporter", "requests"),
}

_ENV = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLPOOL_", "OTEL_"))}
_ENV["PYTHONPATH"] = str(Path(__file__).parents[2])

enabled = False
_started = []  # A `Popen` that is dropped while it runs gives a warning.
_worker_sources = cycle(range(2))  # Forks share a hash seed, and workers have to agree under different ones.


class Forked:
    """As much of a `subprocess.Popen` as tests use."""

    def __init__(self, command, cwd, env, stdin, stdout, stderr):
        kind = command[len(TOOLPOOL)]
        modules = _MODULES.get(kind, ("toolpool.cli", "toolpool.pool"))
        more = tuple(name for setting, names in _BY_SETTING.items() if env.get(setting) for name in names)
        source = _source((*modules, *more, *_ALWAYS), next(_worker_sources) if kind == "worker" and not more else 0)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            descriptors = [stream.fileno() for stream in (stdin, stdout, stderr, theirs)]
            socket.send_fds(source, [b"."], descriptors)
            self._line = ours.makefile("rb", buffering=0)
            ours.sendall(json.dumps([command[len(TOOLPOOL) :], cwd, env], default=os.fspath).encode() + b"\n")
        self.args, self.pid, self.returncode = command, int(self._line.readline()), None

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._line], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._line:
                self.returncode = int(self._line.readline())
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _early(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_EARLY)}


def _forks(command, env):
    is_ours = command[: len(TOOLPOOL)] == TOOLPOOL and len(command) > len(TOOLPOOL)
    return enabled and is_ours and _early(env) == _early(_ENV)


def start(command, *, env, **options):
    return (Forked if _forks(command, env) else subprocess.Popen)(command, env=env, **options)


def run(command, *, env, cwd, input, timeout):
    # Reading pipes to their end shows that a local pool has left no process behind.
    if "--tools" in command or not _forks(command, env):
        return subprocess.run(command, cwd=cwd, env=env, input=input, capture_output=True, text=True, timeout=timeout)
    with TemporaryFile("w+") as stdin, TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        stdin.write(input or "")
        stdin.seek(0)
        process = Forked(command, cwd, env, stdin, stdout, stderr)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


@cache
def _source(modules, number):
    """A socket to a process that forks on request, and ends with this one."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno()), *modules]
        quiet = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
        _started.append(subprocess.Popen(command, env=_ENV, pass_fds=[theirs.fileno()], **quiet))
    return ours


def _await_request(requests):
    """Returns in a new process, with the descriptors that were sent for it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _become(*descriptors):
    """Returns in the command's process. Its parent stays behind, to tell the test its id and its exit status."""
    with open(descriptors[3], "rb") as line:
        sys.argv[1:], cwd, env = json.loads(line.readline())
        if pid := os.fork():
            with suppress(OSError):
                os.write(line.fileno(), b"%d\n" % pid)
                os.write(line.fileno(), b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    for number, descriptor in enumerate(descriptors[:3]):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        import_module(name)
    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as requests:
        descriptors = _await_request(requests)
    _become(*descriptors)
    runpy.run_module("toolpool", run_name="__main__", alter_sys=True)
