"""A handle on a submitted turn."""

from collections.abc import AsyncIterator, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from toolpool import operations
from toolpool.engine import Engine, Receipt
from toolpool.results import Results
from toolpool.session import Session
from toolpool_shared.options import require_count
from toolpool_shared.results import Event

if TYPE_CHECKING:
    from celery.result import AsyncResult, GroupResult


class _Batch:
    def __init__(self, session: Session, receipt: Receipt, then: "AsyncResult | None" = None) -> None:
        self.id = receipt.id
        self._session = session
        self._receipt = receipt
        self._then = then

    @cached_property
    def group(self) -> "GroupResult":
        """The turn as a Celery group. Each member succeeds with a `Result` dict."""
        from toolpool.canvas import group_of

        return group_of(self._session, self._receipt)

    @property
    def then(self) -> "AsyncResult | None":
        """The result of the chord's body, if the turn has one."""
        if self._then is None and self._receipt.chord:
            from toolpool.canvas import restore_body

            self._then = restore_body(self._receipt.chord)
        return self._then

    async def _wait(self, engine: Engine, timeout: float | None) -> Results:
        refused = self._receipt.refused
        return await engine.wait(self.id, timeout) if refused is None else refused

    async def _events(self, engine: Engine, after: int) -> list[Event]:
        require_count("after", after, least=0)
        if self._receipt.refused is None:
            return await engine.events(self.id, after)
        numbered = list(enumerate(self._receipt.refused, 1))[after:]
        return [Event(seq=seq, kind="result", call_id=result.id, result=result) for seq, result in numbered]

    async def _cancel(self, engine: Engine) -> None:
        if self._receipt.refused is None:
            await operations.cancel(engine, self.id, None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


class Batch(_Batch):
    """A turn that runs whether or not this process stays."""

    def wait(self, timeout: float | None = None) -> Results:
        """Raises `WaitTimeout` after `timeout` seconds, and cancels nothing."""
        return self._session.call(lambda engine: self._wait(engine, timeout))

    def events(self, after: int | None = None) -> Iterator[Event]:
        """Every event behind that `seq`, as they happen, until each call has its answer."""
        seen = after or 0
        while events := self._session.call(lambda engine: self._events(engine, seen)):  # noqa: B023
            yield from events
            seen = events[-1].seq

    def cancel(self) -> None:
        """Ends the calls that have not finished. An effect that has started becomes `outcome_unknown`."""
        self._session.call(self._cancel)


class AsyncBatch(_Batch):
    """`Batch`, with coroutines."""

    async def wait(self, timeout: float | None = None) -> Results:
        return await self._session.acall(lambda engine: self._wait(engine, timeout))

    async def events(self, after: int | None = None) -> AsyncIterator[Event]:
        seen = after or 0
        while events := await self._session.acall(lambda engine: self._events(engine, seen)):  # noqa: B023
            for event in events:
                yield event
            seen = events[-1].seq

    async def cancel(self) -> None:
        await self._session.acall(self._cancel)
