"""Tells the ledger what attempts did, for as long as that takes."""

import asyncio
from collections.abc import Callable
from functools import partial

from pydantic_core import from_json, to_json

from toolpool_shared.ledger import attempts, waits
from toolpool_shared.ledger.attempts.exchange import Report
from toolpool_shared.ledger.batcher import Batcher
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.scripts import add_blob
from toolpool_shared.loop_thread import LoopThread, start_task
from toolpool_shared.model.records import milliseconds
from toolpool_shared.telemetry.logs import log
from toolpool_workers.attempts.attempt import Attempt, clock
from toolpool_workers.attempts.outcomes import Outcome, scrub
from toolpool_workers.dispatch.progress import Numbered, Progress
from toolpool_workers.dispatch.storing import LARGE_BYTES, stored

_INTERIM = ("progress", "started", "overrun")
_LARGE_BYTES = 16_384
_LARGE_BATCH_BYTES = 2**19
# Redis does nothing else while it stores a result this large, at about this speed. While other calls end too, such
# results get at most this share of its time.
_HUGE_BYTES, _STORED_A_SECOND, _HUGE_SHARE = 2**20, 50e6, 0.2
_HANDOVERS_AT_ONCE = 8


class Reporter:
    """Small results, large ones, progress and those that free a slot go their own ways: none waits for another."""

    def __init__(self, ledger: Ledger, control: LoopThread, reported: Callable[[Attempt], None]) -> None:
        """`reported` gets each attempt that is over."""
        self._ledger = ledger
        self._reported = reported
        self._small: Batcher[Numbered] = Batcher(self._send)
        self._large: Batcher[Numbered] = Batcher(self._send, most_bytes=_LARGE_BATCH_BYTES)
        self._huge: Batcher[Numbered] = Batcher(self._send_huge, most_bytes=_HUGE_BYTES)
        self._others_sent = 0.0
        self._uploads: set[asyncio.Task[None]] = set()
        # A slot stands idle until its report has come, so these do not wait for the round trip under way.
        self._handovers: Batcher[Numbered] = Batcher(self._send, width=_HANDOVERS_AT_ONCE)
        self.progress = Progress(control, self._send)

    def report(self, attempt: Attempt, outcome: Outcome) -> None:
        if self.progress.holds(attempt) and outcome.kind not in _INTERIM:
            return self.progress.flush(attempt, partial(self.report, attempt, outcome))
        if len(outcome.body or b"") > LARGE_BYTES and outcome.kind == "ok" and self._ledger.settings.store:
            return start_task(self._uploads, self._upload(attempt, outcome))
        return self._enqueue(attempt, outcome)

    async def _upload(self, attempt: Attempt, outcome: Outcome) -> None:
        self._enqueue(attempt, await stored(self._ledger, attempt, outcome))

    def _enqueue(self, attempt: Attempt, outcome: Outcome) -> None:
        size = len(outcome.body or b"")
        way = (
            self._large
            if size > _LARGE_BYTES
            else self._handovers
            if attempt.served.capped and outcome.kind not in _INTERIM
            else self._small
        )
        return (self._huge if size > _HUGE_BYTES else way).add((attempt, outcome, attempt.progress_count), size)

    async def _send_huge(self, batch: list[Numbered]) -> None:
        began, size = clock(), len(batch[0][1].body or b"")
        await self._store(batch)
        if clock() - self._others_sent < 1:
            await asyncio.sleep(min(clock() - began, size / _STORED_A_SECOND) * (1 / _HUGE_SHARE - 1))

    async def _send(self, batch: list[Numbered]) -> None:
        await self._store(batch)
        self._others_sent = clock()

    async def _store(self, batch: list[Numbered]) -> None:
        blobs = list[bytes]()
        reports = [self._describe(*item, blobs) for item in batch]
        try:
            await attempts.finish(self._ledger, reports, blobs)
        except Exception as error:
            # Redis refused, which waiting cannot cure. The leases run out, and the sweep takes over.
            log.error("report_refused", error=repr(error))
        for attempt, outcome, _ in batch:
            if outcome.kind not in _INTERIM:
                if attempt.span:
                    self._ledger.tracing.close_attempt(attempt.id, attempt.span, outcome.kind)
                self._reported(attempt)

    def _describe(self, attempt: Attempt, outcome: Outcome, number: int, blobs: list[bytes]) -> Report:
        report: Report = {"id": attempt.id, "token": attempt.token, "outcome": outcome.kind}
        if outcome.body:
            report["body"] = add_blob(blobs, outcome.body)
            if attempt.instance:
                report["instance"] = attempt.instance
        if attempt.successor and outcome.kind not in _INTERIM:
            report["passes_to"] = attempt.successor.lease
        if later := outcome.later:
            seal = self._ledger.seal
            report["state"] = add_blob(
                blobs, waits.pack(later["state"], seal if seal and attempt.ctx._quotable else None)
            )
            report["timeout"] = milliseconds(later["timeout"])
            if later["every"]:
                report["every"] = milliseconds(later["every"])
            if later["turns"]:
                report["turns"] = later["turns"]
        if outcome.kind != "ok" or outcome.detail:
            report["number"], report["pause"] = number, outcome.pause
            if outcome.detail:
                report["detail"] = add_blob(blobs, to_json(outcome.detail))
            if outcome.ran:
                report["ran"] = True
            if outcome.after is not None:
                report["after"] = milliseconds(outcome.after)
        tracing = self._ledger.tracing
        if attempt.span and tracing.open.get(attempt.id) is attempt.span:
            report["traced"] = True
            if tracing.content and outcome.kind == "ok" and outcome.body:
                value = from_json(outcome.body).get("value")
                tracing.note_result(attempt.span, scrub(to_json(value).decode(), attempt.ctx))
        return report
