"""A handle on the database, for an event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib import import_module
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from toolpool_shared.errors import HistoryUnavailable

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine

T = TypeVar("T")
P = ParamSpec("P")

_PATIENCE_SECONDS = 30


async def _on_a_thread(work: Callable[[], T]) -> T:
    """An executor's threads would keep the process from ending while the database hangs."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, name="toolpool-history", daemon=True).start()
    return await asyncio.wrap_future(future)


class History:
    def __init__(self, url: str, namespace: str) -> None:
        self._url = url
        self._namespace = namespace
        self._engine: Engine | None = None
        self._opening = threading.Lock()
        self._is_loaded = False
        self.id: str | None = None  # once the database has answered

    async def load(self) -> None:
        """Imports SQLAlchemy, which takes too long for an event loop."""
        if not self._is_loaded:
            await _on_a_thread(lambda: import_module("toolpool_shared.history.sql.opening"))
            self._is_loaded = True

    async def ask(self, query: "Callable[Concatenate[Connection, P], T]", *given: P.args, **named: P.kwargs) -> T:
        """Runs a function of `sql` in one transaction."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                return await _on_a_thread(lambda: self._run(query, *given, **named))
        except TimeoutError:
            raise HistoryUnavailable(f"The history's database gave no answer in {_PATIENCE_SECONDS} seconds.") from None

    def _run(self, query: Callable[..., T], *given: Any, **named: Any) -> T:
        from sqlalchemy.exc import SQLAlchemyError

        from toolpool_shared.history.sql.opening import engine_for, identify

        with self._opening:
            engine = self._engine = self._engine or engine_for(self._url, self._namespace)
        try:
            if not self.id:
                with engine.begin() as connection:
                    id = identify(connection, self._namespace)
                self.id = id
            with engine.begin() as connection:
                return query(connection, *given, **named)
        except (SQLAlchemyError, OSError, engine.dialect.loaded_dbapi.Error) as error:
            self.id = None  # It may come back as another.
            # Later lines may quote a row.
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            raise HistoryUnavailable(f"The history's database cannot be used: {cause}") from None

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()
