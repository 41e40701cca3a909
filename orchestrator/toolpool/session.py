"""Runs a pool's engine on a thread of its own, so that any thread and any event loop can use it."""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from toolpool.engine import Engine
from toolpool_shared.address import Address
from toolpool_shared.errors import UsageError
from toolpool_shared.loop_thread import LoopThread
from toolpool_shared.settings import Settings

T = TypeVar("T")
Work = Callable[[Engine], Coroutine[Any, Any, T]]

_CLOSED = "The pool is closed."
_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()
_inherited: list[object] = []


def _stop(thread: LoopThread, engine: Engine) -> None:
    thread.spawn(engine.close()).add_done_callback(lambda _: thread.stop())


class Session:
    """`local` is whatever `Pool.local` started, which ends with the session."""

    def __init__(self, settings: Settings, local: Any = None) -> None:
        Address(settings)  # A bad URL is an error now, not at the first call.
        self.settings = settings
        self.local = local
        self._lock = threading.Lock()
        self._running: tuple[LoopThread, Engine] | None = None
        self._closed = False
        _sessions.add(self)
        if local:
            atexit.register(self.close)

    def _start(self) -> tuple[LoopThread, Engine]:
        with self._lock:
            if self._closed:
                raise UsageError(_CLOSED)
            if self._running is None:
                self._running = LoopThread("toolpool-pool"), Engine(self.settings)
                # A pool that is dropped unclosed must not leave its thread behind.
                self._finalizer = weakref.finalize(self, _stop, *self._running)
                self._finalizer.atexit = False
            return self._running

    @property
    def engine(self) -> Engine:
        return (self._running or self._start())[1]

    def spawn(self, work: Work[T]) -> Future[T]:
        thread, engine = self._running or self._start()
        return thread.spawn(work(engine))

    def call(self, work: Work[T]) -> T:
        thread, engine = self._running or self._start()
        try:
            return thread.run(work(engine))
        except CancelledError:
            raise UsageError(_CLOSED) from None

    async def acall(self, work: Work[T]) -> T:
        try:
            return await asyncio.wrap_future(self.spawn(work))
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if self._closed and task and not task.cancelling():
                raise UsageError(_CLOSED) from None
            raise

    def close(self) -> None:
        with self._lock:
            running, self._running, self._closed = self._running, None, True
            local, self.local = self.local, None
        if running:
            self._finalizer.detach()
            running[0].run(running[1].close())
            running[0].stop()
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


def _after_fork() -> None:
    for session in list(_sessions):
        session._after_fork()


os.register_at_fork(after_in_child=_after_fork)
