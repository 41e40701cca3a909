"""An event loop on a thread of its own."""

import asyncio
import atexit
import concurrent.futures
import contextvars
import os
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

_threads: "weakref.WeakSet[LoopThread]" = weakref.WeakSet()


def start_task(tasks: set[asyncio.Task[None]], coroutine: Coroutine[Any, Any, None]) -> None:
    """The loop holds a task only weakly, so `tasks` does until it ends."""
    task = asyncio.create_task(coroutine)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


class Mailbox:
    """Calls functions on a loop from any thread. Unlike with `call_soon_threadsafe`, a burst wakes the loop once."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._posted: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._woken = False

    def post(self, function: Callable[..., object], *arguments: Any) -> None:
        self._posted.append((function, arguments))
        if not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # The loop is closed, and a late tool has nobody to tell.
                self.loop.call_soon_threadsafe(self._drain)

    def _drain(self) -> None:
        self._woken = False
        for _ in range(len(self._posted)):
            function, arguments = self._posted.popleft()
            try:
                function(*arguments)
            except Exception as error:
                self.loop.call_exception_handler({"message": f"{function!r} failed", "exception": error})


def _settle(answer: asyncio.Future[T], task: asyncio.Task[T]) -> None:
    if task.cancelled():
        answer.cancel()
    elif (error := task.exception()) is not None and not answer.done():
        answer.set_exception(error)
    elif not answer.done():
        answer.set_result(task.result())


class LoopThread(Mailbox):
    def __init__(self, name: str) -> None:
        super().__init__(uvloop.new_event_loop())
        self._visitor: Mailbox = self  # of the loop that came last
        self._stopping = False
        self.frozen = False
        self.still = threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()
        _threads.add(self)

    def _run(self) -> None:
        asyncio.set_event_loop(self.loop)
        while not self._stopping:
            # asyncio lets these two out of a task, which would end the loop for every other one.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
        self.loop.run_until_complete(asyncio.sleep(0))  # What was posted last may start a task.
        if tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks, timeout=1))
        self.loop.close()
        self.still.set()

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def _begin(
        self, coroutine: Coroutine[Any, Any, T], ended: Callable[[asyncio.Task[T]], object]
    ) -> Callable[[], None]:
        """Like `spawn`, with fewer steps and wake-ups between the threads. Returns what cancels it."""
        tasks = list[asyncio.Task[T]]()

        def begin(variables: contextvars.Context) -> None:
            tasks.append(self.loop.create_task(coroutine, context=variables))
            tasks[0].add_done_callback(ended)

        self.post(begin, contextvars.copy_context())
        if self._stopping:
            raise concurrent.futures.CancelledError
        # In a later step of the loop, so that the coroutine has begun and can clean up.
        return partial(self.post, self.loop.call_soon, lambda: tasks[0].cancel())

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        ended = SimpleQueue[asyncio.Task[T]]()
        cancel = self._begin(coroutine, ended.put)
        try:
            task = ended.get()
        except KeyboardInterrupt:
            cancel()
            raise
        if task.cancelled():
            raise concurrent.futures.CancelledError
        return task.result()

    async def visit(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """As `run`, from another event loop. Cancelling one side cancels the other."""
        home, loop = self._visitor, asyncio.get_running_loop()
        if home.loop is not loop:
            home = self._visitor = Mailbox(loop)
        answer: asyncio.Future[T] = loop.create_future()
        cancel = self._begin(coroutine, partial(home.post, _settle, answer))
        try:
            return await answer
        except asyncio.CancelledError:
            cancel()
            raise

    def stop(self, timeout: float = 2) -> None:
        def halt() -> None:
            self._stopping = True
            self.loop.stop()

        with suppress(RuntimeError):
            self.loop.call_soon_threadsafe(halt)
        if threading.current_thread() is not self._thread:
            self._thread.join(timeout)

    def freeze(self) -> None:
        """For good, and with no task cancelled."""

        def stand_still() -> None:
            self.still.set()
            threading.Event().wait()

        self.frozen = True
        self.post(stand_still)


class _LastAtExit:
    """A uvloop that wakes after Python has shut down crashes the process, so the loops that still run are frozen.

    Any exit handler may use a pool. `atexit` lets go of this object once it has called them all.
    """

    _exiting = False

    def note_exit(self) -> None:
        self._exiting = True

    def __del__(self) -> None:
        if not self._exiting:  # The handlers were only cleared, and the program goes on.
            return
        threads, deadline = list(_threads), time.monotonic() + 1
        for thread in threads:
            thread.freeze()
        for thread in threads:
            thread.still.wait(deadline - time.monotonic())


def _restart_resolver() -> None:
    """libuv joins its name resolver's threads at exit. A forked process lacks its parent's, and would crash there."""
    loop = uvloop.new_event_loop()
    loop.run_until_complete(loop.getnameinfo(("127.0.0.1", 0), socket.NI_NUMERICHOST | socket.NI_NUMERICSERV))
    loop.close()


def _after_fork() -> None:
    _threads.clear()
    atexit.register(_restart_resolver)


atexit.register(_LastAtExit().note_exit)
os.register_at_fork(after_in_child=_after_fork)
