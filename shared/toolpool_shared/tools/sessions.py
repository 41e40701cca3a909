"""`@session`."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, overload

from toolpool_shared.errors import UsageError
from toolpool_shared.model.context import Context
from toolpool_shared.model.contract import SessionRule
from toolpool_shared.model.options import Fields, as_tuple, require_count, require_seconds

Opener = Callable[[dict[str, Any], Context], AsyncIterator[Any] | Iterator[Any]]


class Session:
    """State that stays on one worker between calls. Give it to tools as `session=`."""

    def __init__(self, function: Opener, rule: SessionRule) -> None:
        self._rule = rule
        self._open: Callable[[dict[str, Any], Context], AbstractAsyncContextManager[Any]] = (
            asynccontextmanager(function) if inspect.isasyncgenfunction(function) else partial(_on_threads, function)
        )
        self._queue: str | None = None

    def _lend(self, queue: str, *, process: bool) -> None:
        """Raises unless a tool with these options can use it."""
        if process:
            raise UsageError(
                "a session lives in the worker's memory, which process=True cannot reach. "
                "Drop process=, and let the session start a subprocess."
            )
        if self._queue not in (None, queue):
            raise UsageError(
                f"the session {self._rule.name} is used on the queue {self._queue!r} too. "
                "Its tools run on one worker, so give them one queue."
            )
        self._queue = queue

    def __repr__(self) -> str:
        return f"<Session {self._rule.name}>"


@asynccontextmanager
async def _on_threads(function: Any, arguments: dict[str, Any], ctx: Context) -> AsyncIterator[Any]:
    manager = contextmanager(function)(arguments, ctx)
    entering = asyncio.ensure_future(asyncio.to_thread(manager.__enter__))
    try:
        yield await asyncio.shield(entering)
    finally:
        # A thread cannot be stopped, so what it opens too late is closed then.
        await entering
        if threading.main_thread().is_alive():
            await asyncio.to_thread(manager.__exit__, None, None, None)
        else:  # A local pool is closing as Python exits, when executors take no more work.
            manager.__exit__(None, None, None)


@overload
def session(function: Opener, /) -> Session: ...
@overload
def session(
    *, per: Fields = ..., idle: float = ..., max_per_worker: int = ..., name: str | None = ...
) -> Callable[[Opener], Session]: ...
def session(
    function: Opener | None = None,
    /,
    *,
    per: Fields = "caller.user",
    idle: float = 300,
    max_per_worker: int = 1000,
    name: str | None = None,
) -> Any:
    """Makes a generator `(arguments, ctx)` a session. What it yields is `ctx.session` in the tools that name it.

    Each tenant has one for each value of `per`. It is opened by its first call, and closed after `idle` seconds
    without one, or when its worker stops.
    """
    require_seconds("A session's idle", idle)
    require_count("A session's max_per_worker", max_per_worker)
    fields = as_tuple(per)
    if not all(isinstance(field, str) for field in fields):
        raise UsageError(f'A session\'s per= takes "caller.user" or names of arguments, not {per!r}.')
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"A session's name must be text, not {name!r}.")

    def decorate(function: Opener) -> Session:
        if not (inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)):
            raise UsageError("@session takes a generator: a function with one `yield`. Options go by keyword.")
        try:
            inspect.signature(function).bind(None, None)
        except TypeError:
            raise UsageError(f"The session {function.__name__} must take (arguments, ctx).") from None
        return Session(
            function, SessionRule(name=name or function.__name__, per=fields, idle=idle, most=max_per_worker)
        )

    return decorate if function is None else decorate(function)
