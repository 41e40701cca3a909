"""Runs a pool's engine on a thread of its own, so that any thread and any event loop can use it."""

import asyncio
import atexit
import os
import sys
import threading
import weakref
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, NamedTuple, TypeVar

from toolpool.engine.operator import Operator
from toolpool.engine.turns import Engine
from toolpool_shared.connection.address import Address
from toolpool_shared.errors import UsageError
from toolpool_shared.loop_thread import LoopThread
from toolpool_shared.model.family import Running, running_call
from toolpool_shared.settings import Settings

T = TypeVar("T")
Work = Coroutine[Any, Any, T]

_CLOSED = "The pool is closed."
_runners: "weakref.WeakSet[Runner]" = weakref.WeakSet()
_inherited: list[object] = []


class _Running(NamedTuple):
    thread: LoopThread
    engine: Engine
    operator: Operator


def _stop(running: _Running) -> None:
    running.thread.spawn(running.engine.close()).add_done_callback(lambda _: running.thread.stop())


async def _when_open(engine: Engine, work: Work[T]) -> T:
    try:
        await engine.ledger.open()
        return await work
    finally:
        work.close()


class Runner:
    """Pass a coroutine of `engine` or `operator` to `call`, `acall` or `spawn`.

    `local` is whatever `Pool.local` started, which ends with the runner.
    """

    def __init__(self, settings: Settings, local: Any = None) -> None:
        Address(settings)  # A bad URL is an error now, not at the first call.
        self.settings = settings
        self.local = local
        self._lock = threading.Lock()
        self._running: _Running | None = None
        self._closed = False
        _runners.add(self)
        if local:
            atexit.register(self.close)

    def _start(self) -> _Running:
        with self._lock:
            if self._closed or sys.is_finalizing():
                raise UsageError(_CLOSED)
            if self._running is None:
                engine = Engine(self.settings)
                self._running = _Running(LoopThread("toolpool-pool"), engine, Operator(engine))
                # A pool that is dropped unclosed must not leave its thread behind.
                self._finalizer = weakref.finalize(self, _stop, self._running)
                self._finalizer.atexit = False
            return self._running

    @property
    def engine(self) -> Engine:
        return (self._running or self._start()).engine

    @property
    def operator(self) -> Operator:
        return (self._running or self._start()).operator

    def _thread_for(self, work: Work[T]) -> LoopThread:
        try:
            if (thread := (self._running or self._start()).thread).frozen:
                raise UsageError(_CLOSED)
            return thread
        except UsageError:
            work.close()
            raise

    def spawn(self, work: Work[T]) -> Future[T]:
        return self._thread_for(work).spawn(_when_open(self.engine, work))

    def call(self, work: Work[T], *, opens_itself: bool = False) -> T:
        try:
            return self._thread_for(work).run(work if opens_itself else _when_open(self.engine, work))
        except CancelledError:
            raise UsageError(_CLOSED) from None

    async def acall(self, work: Work[T]) -> T:
        try:
            return await self._thread_for(work).visit(_when_open(self.engine, work))
        except (asyncio.CancelledError, CancelledError):
            task = asyncio.current_task()
            if self._closed and task and not task.cancelling():
                raise UsageError(_CLOSED) from None
            raise

    def close(self) -> None:
        with self._lock:
            running, self._running, self._closed = self._running, None, True
            local, self.local = self.local, None
        if running and not running.thread.frozen:
            self._finalizer.detach()
            running.thread.run(running.engine.close())
            running.thread.stop()
        if local:
            atexit.unregister(self.close)
            local.close()

    def _after_fork(self) -> None:
        """Threads do not survive a fork. The copy starts its own, and leaves the parent's sockets and servers alone."""
        if self._running:
            self._finalizer.detach()
            _inherited.append(self._running)
        if self.local:
            self.local.disown()
            _inherited.append(self.local)
        self._lock, self._running, self.local = threading.Lock(), None, None


class Borrowed(Runner):
    """A worker's own runner, as one attempt uses it: from whichever thread, its turns are that call's children."""

    def __init__(self, call: Running) -> None:
        parent = call.parent()
        self._call, self.settings, self.local, self._closed = call, parent.settings, None, False
        self._lender: Runner = parent.shared.get("runner") or parent.shared.setdefault("runner", Runner(self.settings))
        self._running = self._lender._start()

    async def _as_child(self, work: Work[T]) -> T:
        running_call.set(self._call)
        return await work

    def spawn(self, work: Work[T]) -> Future[T]:
        return self._lender.spawn(self._as_child(work))

    def call(self, work: Work[T], *, opens_itself: bool = False) -> T:
        return self._lender.call(self._as_child(work), opens_itself=opens_itself)

    async def acall(self, work: Work[T]) -> T:
        return await self._lender.acall(self._as_child(work))

    def close(self) -> None:
        """It ends with its worker."""


def _after_fork() -> None:
    for runner in list(_runners):
        runner._after_fork()


os.register_at_fork(after_in_child=_after_fork)
