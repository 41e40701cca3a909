"""Runs guards and approval functions where tools run, never on the control loop."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from toolpool_shared.context import Context
from toolpool_shared.loop_thread import LoopThread
from toolpool_shared.tools import Hook
from toolpool_workers.attempt import Attempt
from toolpool_workers.lanes.threads import ThreadLane
from toolpool_workers.screening import HookFailed


async def _on_loop(call: Callable[[], Any]) -> Any:
    try:
        return await call()
    except BaseException as error:
        raise HookFailed from error


class HookRunner:
    def __init__(self, tools_loop: LoopThread, threads: ThreadLane) -> None:
        self._tools_loop = tools_loop
        self._threads = threads

    async def run(self, attempt: Attempt, hook: Hook, arguments: dict[str, Any], ctx: Context) -> Any:
        """A hook has as long as its tool."""
        call, variables = partial(hook, arguments, ctx), attempt.variables()
        if inspect.iscoroutinefunction(hook):
            future = variables.run(self._tools_loop.spawn, _on_loop(call))
        else:
            future = Future()
            future.set_running_or_notify_cancel()
            self._threads.submit(partial(variables.run, self._on_thread, call, future))
        async with asyncio.timeout(attempt.served.policy.timeout):
            return await asyncio.wrap_future(future)

    def _on_thread(self, call: Callable[[], Any], future: Future[Any]) -> Callable[[], None]:
        try:
            return partial(future.set_result, self._threads.call(call))
        except BaseException as error:
            failure = HookFailed()
            failure.__cause__ = error
            return partial(future.set_exception, failure)
