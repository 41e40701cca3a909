"""Tells the ledger what attempts did, in order, and for as long as that takes."""

import math
from collections.abc import Callable

from pydantic_core import from_json, to_json

from toolpool_shared.batcher import Batcher
from toolpool_shared.errors import RedisUnavailable
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.records import milliseconds
from toolpool_shared.ledger.scripts import add_blob
from toolpool_shared.logs import log
from toolpool_workers.attempt import Attempt
from toolpool_workers.outcomes import Outcome, scrub

_INTERIM = ("progress", "started", "overrun")
_MAX_PROGRESS = 1000


def _number(value: object) -> float | None:
    return value if isinstance(value, int | float) and math.isfinite(value) else None


class Reporter:
    def __init__(self, ledger: Ledger, forget: Callable[[Attempt], None]) -> None:
        self._ledger = ledger
        self._forget = forget
        self._batcher: Batcher[tuple[Attempt, Outcome, int]] = Batcher(self._send)

    def report(self, attempt: Attempt, outcome: Outcome) -> None:
        self._batcher.add((attempt, outcome, attempt.progress_count), len(outcome.body or b""))

    def progress(self, attempt: Attempt, message: object, done: object, total: object) -> None:
        if attempt.granted and not attempt.ended and attempt.progress_count < _MAX_PROGRESS:
            attempt.progress_count += 1
            text = scrub(str(message), attempt.ctx)[:2000]
            body = to_json({"message": text, "done": _number(done), "total": _number(total)})
            self.report(attempt, Outcome("progress", body))

    async def _send(self, batch: list[tuple[Attempt, Outcome, int]]) -> None:
        blobs: list[bytes] = []
        reports = [self._describe(*item, blobs) for item in batch]
        try:
            await self._ledger.finish(reports, blobs)
        except RedisUnavailable as error:
            # Redis refused, which waiting cannot cure. The leases run out, and the sweep takes over.
            log.error("report_refused", error=str(error))
        spans = self._ledger.tracing.open
        for attempt, outcome, _ in batch:
            if outcome.kind not in _INTERIM:
                if attempt.span and spans.get(attempt.id) is attempt.span:
                    del spans[attempt.id]
                self._forget(attempt)

    def _describe(self, attempt: Attempt, outcome: Outcome, number: int, blobs: list[bytes]) -> dict[str, object]:
        report: dict[str, object] = {"id": attempt.id, "token": attempt.token, "outcome": outcome.kind}
        if outcome.body:
            report["body"] = add_blob(blobs, outcome.body)
        if outcome.kind != "ok" or outcome.detail:
            report["number"], report["pause"] = number, outcome.pause
            if outcome.detail:
                report["detail"] = add_blob(blobs, to_json(outcome.detail))
            if outcome.after is not None:
                report["after"] = milliseconds(outcome.after)
        tracing = self._ledger.tracing
        if attempt.span and tracing.open.get(attempt.id) is attempt.span:
            report["traced"] = True
            if tracing.content and outcome.kind == "ok" and outcome.body:
                value = from_json(outcome.body).get("value")
                tracing.note_result(attempt.span, scrub(to_json(value).decode(), attempt.ctx))
        return report
