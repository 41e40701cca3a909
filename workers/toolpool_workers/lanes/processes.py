"""Runs `process=True` tools in child processes, which are reused until a timeout or a cancellation kills one."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pydantic_core import from_json

from toolpool_shared.loop_thread import start_task
from toolpool_shared.settings import Settings
from toolpool_shared.telemetry.propagation import to_headers, tool_context
from toolpool_workers.attempts.attempt import UNSTARTED, Attempt
from toolpool_workers.attempts.outcomes import Outcome, say
from toolpool_workers.lanes import Listener
from toolpool_workers.lanes.child import SIZES, frame

_LOAD_SECONDS = 120
_EXIT_SECONDS = 3
_CONTEXT_FIELDS = ("call_id", "attempt", "idempotency_key", "tool", "approved_by")


class _Child:
    def __init__(self, settings: Settings) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "toolpool_workers.lanes.child", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | settings.environment(),
                start_new_session=True,
            )
        self._writer: asyncio.StreamWriter | None = None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    async def load(self, references: list[list[str]]) -> None:
        self._reader, self._writer = await asyncio.open_unix_connection(sock=self._socket)
        self.send({"path": sys.path, "tools": references})
        await self.receive()

    def send(self, message: dict[str, Any]) -> None:
        assert self._writer
        self._writer.write(frame(message))

    async def receive(self) -> tuple[dict[str, Any], bytes]:
        first, second = SIZES.unpack(await self._reader.readexactly(SIZES.size))
        return from_json(await self._reader.readexactly(first)), await self._reader.readexactly(second)

    def kill(self) -> None:
        """Also ends whatever the tool has started."""
        if self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def end(self, patience: float) -> int:
        """Returns once the process is gone, and only then is its slot free."""
        (self._writer or self._socket).close()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + patience
        while self.alive:
            if loop.time() >= deadline:
                self.kill()
            await asyncio.sleep(0.005)
        return self._process.returncode


class ProcessLane:
    """Lives on the control loop."""

    def __init__(self, settings: Settings, references: list[list[str]], listener: Listener) -> None:
        self._settings = settings
        self._references = references
        self._listener = listener
        self._idle: list[_Child] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, attempt: Attempt) -> None:
        start_task(self._tasks, self._run(attempt))

    async def _run(self, attempt: Attempt) -> None:
        self._idle = [child for child in self._idle if child.alive]
        child, name, outcome = None, attempt.served.tool.name, UNSTARTED
        try:
            if self._idle:
                child = self._idle.pop()
            else:
                child = _Child(self._settings)
                attempt.halt = child.kill
                async with asyncio.timeout(_LOAD_SECONDS):
                    await child.load(self._references)
            if attempt.begin():
                attempt.halt = child.kill
                outcome = await self._converse(child, attempt)
            attempt.halt = None
            if attempt.stopping:
                await child.end(0)
            else:
                self._idle.append(child)
        except (OSError, EOFError, ValueError) as error:
            code = await child.end(_EXIT_SECONDS) if child else repr(error)
            if attempt.began is None:
                text = f"{name} did not run: its process could not be started."
                outcome = Outcome("rejected", say(text), f"The child process ended with {code}. See the worker's log.")
            elif isinstance(code, int) and code == -signal.SIGKILL:
                outcome = Outcome("lost", detail="The child process was killed.")
            else:
                text = f"{name} failed: its process exited with status {code}."
                outcome = Outcome("raised", say(text), text)
        self._listener.stopped(attempt, outcome)

    async def _converse(self, child: _Child, attempt: Attempt) -> Outcome:
        ctx, contract = attempt.ctx, attempt.served.tool._contract
        child.send(
            {
                "route": contract.route,
                "arguments": attempt.given,
                "effect": attempt.served.policy.effect,
                "caller": vars(ctx.caller),
                "ctx": {name: getattr(ctx, name) for name in _CONTEXT_FIELDS},
                "hidden": ctx._hidden and ctx._hidden.values,
                "start_by": attempt.start_by,
                "trace": to_headers(tool_context(attempt.head, attempt.span)),
                "lineage": asdict(attempt.parent().lineage),
                "log": attempt.log_fields(),
            }
        )
        while True:
            message, body = await child.receive()
            if "outcome" in message:
                ctx._learn(message["hidden"])
                return Outcome(*message["outcome"])._replace(body=body or None)
            if "progress" in message:
                ctx.progress(*message["progress"])
            elif "away" in message:
                attempt.parent().away(message["away"])
            elif "callback" in message:
                attempt.callback_url()  # So that this process blanks it too.
            elif attempt.served.rated:
                self._listener.began(attempt)

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_EXIT_SECONDS)
        await asyncio.gather(*(child.end(_EXIT_SECONDS) for child in self._idle))
