"""A child process that runs `process=True` tools, one call at a time, for the worker that started it."""

import contextvars
import ctypes
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any

from opentelemetry import context
from pydantic_core import from_json, to_json

from toolpool_shared.loop_thread import LoopThread
from toolpool_shared.model.context import Caller, Context
from toolpool_shared.model.family import Lineage, Parent, running_call
from toolpool_shared.model.values import finished, is_unfinished
from toolpool_shared.redaction import Hidden
from toolpool_shared.settings import load_settings
from toolpool_shared.telemetry.blanking import blank_streams, call_hidden, hide
from toolpool_shared.telemetry.export import flush_telemetry, start_trace_export
from toolpool_shared.telemetry.logs import call_fields, configure_logging
from toolpool_shared.telemetry.propagation import from_headers
from toolpool_shared.text import clean_text
from toolpool_shared.tools.loading import from_references
from toolpool_workers.attempts import outcomes
from toolpool_workers.attempts.attempt import UNSTARTED, clock, forks, leave_if_forked
from toolpool_workers.attempts.callbacks import callback_url
from toolpool_workers.attempts.databases import close_connections, uses_django, with_own_connections
from toolpool_workers.lanes.lifespans import Lifespans

# A frame is these two sizes, a JSON message, and a body that is passed on unread.
SIZES = struct.Struct("!II")
_PR_SET_PDEATHSIG = 1


def frame(message: dict[str, Any], body: bytes = b"") -> bytes:
    data = to_json(message, inf_nan_mode="null", fallback=lambda value: None)
    return SIZES.pack(len(data), len(body)) + data + body


def _signal(name: str, **fields: object) -> None:
    """A child starts faster without Celery, and nobody listens unless the tools have imported its signals."""
    if signals := sys.modules.get("celery.signals"):
        getattr(signals, name).send(sender=None, **fields)


class _Running:
    def __init__(self, parent: Parent, ctx: Context, tell: Callable[[dict[str, Any]], None]) -> None:
        self._parent, self._ctx, self._tell = parent, ctx, tell

    def parent(self) -> Parent:
        return self._parent

    def callback_url(self) -> str:
        url = callback_url(self._ctx, self._parent.lineage.salt, self._parent.settings)
        self._tell({"callback": True})
        return url


class _Child:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = socket.socket(fileno=descriptor)
        self._sending = threading.Lock()
        self._jobs: SimpleQueue[dict[str, Any] | None] = SimpleQueue()
        self._job: dict[str, Any] | None = None
        self._pid, self._forks = os.getpid(), len(forks)
        self._settings, self._shared = load_settings(), dict[str, Any]()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        stream = self._socket.makefile("rb")
        try:
            while sizes := stream.read(SIZES.size):
                self._jobs.put(from_json(stream.read(SIZES.unpack(sizes)[0])))
        finally:
            if self._job:  # The worker is gone, and with it the lease.
                os.killpg(0, signal.SIGKILL)
            self._jobs.put(None)

    def _send(self, message: dict[str, Any], job: object = None, body: bytes | None = None) -> None:
        """What a finished call's thread or a forked copy says would be taken for the next call's, and is dropped."""
        if os.getpid() == self._pid:
            with self._sending:
                if job is self._job:
                    self._job = None if "outcome" in message else self._job
                    self._socket.sendall(frame(message, body or b""))

    def serve(self) -> None:
        if not (setup := self._jobs.get()):
            return
        sys.path[:] = setup["path"]
        tools = from_references(setup["tools"])
        start_trace_export("toolpool-worker")
        self._tools = {tool._contract.route: tool for tool in tools.tools}
        self._loop = LoopThread("toolpool-tools")
        self._lifespans = Lifespans(tools, self._loop)
        close_connections()
        _signal("worker_process_init")
        self._send({"ready": True})
        while job := self._jobs.get():
            self._job = job
            outcome = contextvars.Context().run(self._run, job)
            close_connections()
            sys.stdout.flush()
            self._send(
                {"outcome": outcome._replace(body=None), "hidden": job["context"]._of_children}, job, outcome.body
            )
        _signal("worker_process_shutdown", pid=self._pid, exitcode=0)
        self._lifespans.close(timeout=1)
        flush_telemetry()

    def _run(self, job: dict[str, Any]) -> outcomes.Outcome:
        tool = self._tools[job["route"]]
        ctx = Context(
            **job["ctx"],
            caller=Caller(**job["caller"]),
            state=self._lifespans.states.get(tool),
            _on_progress=lambda text, done, total: self._send({"progress": [clean_text(str(text)), done, total]}, job),
        )
        job["context"], tell = ctx, partial(self._send, job=job)
        away, has_returned = lambda step: tell({"away": step}), lambda: self._job is not job
        parent = Parent(Lineage(**job["lineage"]), ctx, self._settings, self._shared, away, has_returned)
        ctx._call = running = _Running(parent, ctx, tell)
        running_call.set(running)
        call_fields.set(lambda: job["log"])
        if job["hidden"]:
            ctx._hidden = Hidden(job["hidden"])
            hide(ctx.call_id, ctx._hidden)
        call_hidden.set((ctx._hidden,) if ctx._hidden else ())
        if job["trace"]:
            context.attach(from_headers(job["trace"]))
        try:
            invoke = tool._signature.bind(job["arguments"], ctx)
            if "celery.signals" in sys.modules:
                from toolpool_workers.attempts.signals import Announced, listening

                invoke = Announced(invoke, tool, job["arguments"], ctx) if listening() else invoke
            if clock() >= job["start_by"]:
                return UNSTARTED
            self._send({"began": True}, job)
            value = invoke()
            if is_unfinished(value):
                value = self._loop.run(with_own_connections(finished(value)) if uses_django() else finished(value))
            leave_if_forked(self._forks)
            return outcomes.returned(tool, value, ctx, job["effect"])
        except BaseException as error:
            leave_if_forked(self._forks, error)
            return outcomes.raised(tool, error, ctx)


def main() -> None:
    if sys.platform == "linux":  # This reaches even a tool that never lets go of the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # However this process ends, the shell sees its pipe close, and ends what the tools have started.
    watched, _ = os.pipe()
    subprocess.Popen(["/bin/sh", "-c", "read -r _; kill -9 0"], stdin=watched)
    configure_logging(load_settings().log_level)
    blank_streams("stdout", "stderr")
    _Child(int(sys.argv[1])).serve()
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
