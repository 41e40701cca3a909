"""Runs async tools, on an event loop apart from the worker's own: a tool that blocks it stalls no lease."""

import asyncio

from toolpool_shared.loop_thread import LoopThread
from toolpool_workers.attempt import UNSTARTED, Attempt, clock
from toolpool_workers.lanes import Listener
from toolpool_workers.outcomes import Outcome


class LoopLane:
    def __init__(self, thread: LoopThread, listener: Listener) -> None:
        self._thread = thread
        self._listener = listener
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}
        self._asked: float | None = None

    def start(self, attempt: Attempt) -> None:
        attempt.halt = lambda: self._thread.post(self._cancel, attempt)
        self._thread.post(self._spawn, attempt)

    def stalled_for(self) -> float:
        """Seconds for which the loop has not answered. Ask regularly."""
        asked = self._asked
        if asked is None:
            self._asked = clock()
            self._thread.post(setattr, self, "_asked", None)
        return 0 if asked is None else clock() - asked

    def _spawn(self, attempt: Attempt) -> None:
        self._tasks[attempt] = self._thread.loop.create_task(self._run(attempt), context=attempt.variables())

    def _cancel(self, attempt: Attempt) -> None:
        if task := self._tasks.get(attempt):
            task.cancel()

    async def _run(self, attempt: Attempt) -> None:
        outcome: Outcome = UNSTARTED
        if attempt.begin():
            if attempt.served.rated:
                # On the next turn of the loop, by when the tool's first lines have run.
                self._thread.loop.call_soon(self._listener.began, attempt)
            try:
                outcome = attempt.returned(await attempt.invoke())
            except BaseException as error:
                outcome = attempt.raised(error)
        del self._tasks[attempt]
        self._listener.stopped(attempt, outcome)
