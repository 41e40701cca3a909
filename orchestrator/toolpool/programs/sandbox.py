"""Runs a program in Monty, a Python interpreter in a process of its own that can reach nothing but its host."""

import asyncio
import builtins
import os
import re
import signal
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import pydantic_monty as monty

from toolpool.programs.errors import Stopped
from toolpool.programs.priority import lower_priority
from toolpool.programs.screening import Screen

# The worker itself takes in all that is printed, and every frame of a traceback, while its other tools wait.
MAX_PRINTED, _DEEPEST_CALL = 2**18, 250
PROGRAM_FILE = "<python-input-1>"  # The prelude is input 0.

# Calls gather until every task is blocked, and go out as one step, which is answered as a whole. So the order in which
# they finish cannot steer a program, and a step costs three round trips to the host however many calls it has.
_PRELUDE = """\
def __functions():
    import asyncio, datetime, decimal, json
    step = []
    async def send():
        await __blocked()
        return json.loads(__step("[" + ",".join(step.pop()[1]) + "]"))
    def plain(value):
        if isinstance(value, (datetime.date, datetime.datetime, datetime.time)):
            return value.isoformat()
        if isinstance(value, decimal.Decimal):
            return str(value)
        if isinstance(value, (set, frozenset)):
            return [*value]
        raise TypeError("A tool takes JSON data, not " + repr(value)[:80])
    async def call(name, arguments):
        written = json.dumps([name, arguments], default=plain, allow_nan=False)
        if not step:
            step.append((asyncio.create_task(send()), []))
        sending, calls = step[0]
        place = len(calls)
        if place == {max_calls}:
            __step(None)
        calls.append(written)
        ok, value = (await sending)[place]
        if not ok:
            raise RuntimeError(value)
        return value
    return lambda name: lambda **arguments: call(name, arguments)
__function = __functions()
"""
# At the top level, Monty 1.7 takes the `id` in `[id for id in ids]` for the built-in, unless it is also a global.
_REBIND = "try: {0} = {0}\nexcept NameError: pass\n"
_BUILT_IN = frozenset(name for name in dir(builtins) if name.isalpha() and name.islower() and name != "super")
_MOST_AT_ONCE = 64
_LARGEST_SNAPSHOT = 4 * 2**20

Step = Callable[[str], Awaitable[str]]


class Program(NamedTuple):
    source: str
    functions: Iterable[str]
    stubs: str | None  # None if it has been checked before
    now: datetime
    seed: str


class Pause(Exception):
    """Raised by a step, to give the program's process back while it waits."""

    snapshot: bytes | None = None  # from which it can go on, unless it holds too much


class Printed:
    """Monty's own collector lets a program that has passed its limit print on until its time is up."""

    def __init__(self) -> None:
        self.pid: int | None = None
        self._parts: list[str] = []
        self.size = 0

    def __call__(self, stream: str, text: str) -> None:
        self.size += len(text)
        if not self.is_too_much:
            self._parts.append(text)
        elif self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
            self.pid = None

    @property
    def is_too_much(self) -> bool:
        return self.size > MAX_PRINTED

    @property
    def output(self) -> str:
        return "".join(self._parts)[: 1000 if self.is_too_much else None]


class Sandbox:
    def __init__(self, max_calls: int, max_seconds: float, max_memory: int) -> None:
        self.max_calls, self.max_seconds, self.max_memory = max_calls, max_seconds, max_memory
        # On a busy machine, a second of computing takes several.
        self.timeout = 60 + 10 * max_seconds
        self._processes: asyncio.Future[monty.AsyncMonty] | None = None
        self._programs = 0
        self._screen = Screen()

    @property
    def is_crowded(self) -> bool:
        """Whether a program waits for a process."""
        return self._programs > _MOST_AT_ONCE

    async def _start(self) -> monty.AsyncMonty:
        """They end with the worker, when their input closes."""
        return await monty.AsyncMonty(
            min_processes=0,
            max_processes=_MOST_AT_ONCE + 1,  # The screen keeps one.
            request_timeout=self.timeout / 2,
            execution_clock="cpu" if sys.platform == "linux" else "wall",
        ).__aenter__()

    async def run(self, program: Program, step: Step, printed: Printed, snapshot: bytes | None) -> Any:
        """`step` takes calls as JSON, and gives their answers. The program cannot catch what it raises."""
        self._processes = self._processes or asyncio.ensure_future(self._start())
        processes = await asyncio.shield(self._processes)
        self._programs += 1
        try:
            if program.stubs is not None and await self._screen.passes(processes, program.stubs, program.source):
                program = program._replace(stubs=None)
            async with self._checkout(processes, program) as session:
                printed.pid = session.worker_pid
                lower_priority(session)
                return await self._run(session, program, step, printed, snapshot)
        finally:
            self._programs, printed.pid = self._programs - 1, None

    def _checkout(self, processes: monty.AsyncMonty, program: Program) -> monty.AsyncMontySession:
        return processes.checkout(
            limits={
                "max_feed_duration_secs": self.max_seconds,
                "max_memory": self.max_memory,
                "max_recursion_depth": _DEEPEST_CALL,
                "max_suspensions": 3 * self.max_calls + 1000,
            },
            type_check=program.stubs is not None,
            type_check_stubs=program.stubs,
            type_check_format="json",
            os_policy={"datetime": program.now, "sleep": "zero", "random_start": {"seed": program.seed}},
        )

    async def _run(
        self, session: monty.AsyncMontySession, program: Program, step: Step, printed: Printed, snapshot: bytes | None
    ) -> Any:
        try:
            if snapshot:
                at = await session.load_snapshot(snapshot, print_callback=printed)
            else:
                await session.feed_run(self._prelude(program), skip_type_check=True)
                at = await session.feed_start(program.source, print_callback=printed)
            while not (isinstance(at, monty.MontyComplete) or printed.is_too_much):
                at = await self._resume(at, step)
        except Pause as pause:
            with suppress(monty.MontyError):  # It has to fit into the program's own memory.
                snapshot = await session.dump()
                pause.snapshot = snapshot if len(snapshot) <= _LARGEST_SNAPSHOT else None
            raise
        except monty.MontyError:
            if not printed.is_too_much:
                raise
        if printed.is_too_much or not isinstance(at, monty.MontyComplete):
            raise Stopped(f"It may print {MAX_PRINTED} characters, so print less.")
        return at.output

    def _prelude(self, program: Program) -> str:
        functions = (f"{name} = __function({name!r})\n" for name in program.functions)
        rebound = map(_REBIND.format, sorted(_BUILT_IN & set(re.findall(r"\w+", program.source))))
        return "".join([_PRELUDE.format(max_calls=self.max_calls), *functions, *rebound])

    async def _resume(self, at: Any, step: Step) -> Any:
        if isinstance(at, monty.AsyncFutureSnapshot):
            return await at.resume({id: {"return_value": None} for id in at.pending_call_ids})
        name = at.function_name if isinstance(at, monty.AsyncFunctionSnapshot) else None
        if name == "__blocked":
            return await at.resume({"future": ...})
        if name == "__step":
            calls = next(iter(at.args), None)
            if not isinstance(calls, str):
                raise self.too_many_calls()
            return await at.resume({"return_value": await step(calls)})
        # It was given no files, environment, modules or other names, so Monty refuses.
        return await at.resume_auto()

    def too_many_calls(self) -> Stopped:
        return Stopped(f"It may make at most {self.max_calls} calls. Do the work in parts, with a program for each.")
