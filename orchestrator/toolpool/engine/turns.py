"""The one implementation behind `Pool` and `AsyncPool`: submitting turns and waiting for them."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from opentelemetry import trace

from toolpool.engine import builtin_tools, family, steps
from toolpool.engine.catalogue import Catalogue, refresh
from toolpool.engine.failover import Failover, Kept, acts
from toolpool.engine.history.reader import Copied, WholeReader
from toolpool.engine.inbox import Ear, Inbox
from toolpool.engine.keying import who
from toolpool.engine.planning import NOBODY, Planner, Request
from toolpool.engine.results import Results
from toolpool.engine.steering.people import sent_by
from toolpool.signatures import described
from toolpool_shared.arguments import suggest
from toolpool_shared.errors import HistoryUnavailable, NotFound, RedisUnavailable, UsageError, WaitTimeout
from toolpool_shared.ledger import effects, turns
from toolpool_shared.ledger.batcher import Batcher
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.records.reader import Reader, Turn
from toolpool_shared.ledger.turns.dropping import ReadMarks
from toolpool_shared.model.answers import build_result
from toolpool_shared.model.context import Caller
from toolpool_shared.model.contract import Contract
from toolpool_shared.model.family import Parent, running_call
from toolpool_shared.model.records import Head, Plan, Spec
from toolpool_shared.model.results import Event, Result, Status
from toolpool_shared.sealing import Seal
from toolpool_shared.settings import Settings
from toolpool_shared.telemetry.logs import log
from toolpool_shared.telemetry.propagation import carried_by, new_traceparent, traceparent

_Submission = tuple[Plan, list[bytes], asyncio.Future[str]]


@dataclass
class Receipt:
    """What `submit` knows of a turn. `refused` is set if the pool was too full even to record it."""

    id: str
    size: int
    refused: Results | None = None
    chord: dict[str, Any] | None = None
    kept: Kept | None = None


class Engine:
    """Lives on the pool's own event loop."""

    def __init__(self, settings: Settings) -> None:
        self.ledger = Ledger(settings)
        self.reader = WholeReader(self.ledger)
        self._inbox = Inbox(self.ledger)
        self._failover = Failover(self.ledger, self._submit_again)
        self._read_marks = ReadMarks(self.ledger)
        self._submissions: Batcher[_Submission] = Batcher(self._send)
        self._catalogue: Catalogue | None = None
        self._refreshing = asyncio.Lock()
        self._warned: set[str] = set()

    async def catalogue(self, stale: Catalogue | None = None) -> Catalogue:
        """Asks Redis, unless another task has replaced the `stale` one meanwhile."""
        began = time.monotonic()
        async with self._refreshing:
            if self._catalogue is None or stale is None or self._catalogue is stale:
                self.ledger.link.fail_if_away_since(began)
                self._catalogue = await refresh(self.ledger, self._catalogue)
            return self._catalogue

    async def salt(self) -> str:
        return (self._catalogue or await self.catalogue()).salt

    async def parent(self) -> Parent | None:
        """The call whose tool is using this pool, if that is its own."""
        if (running := running_call.get()) is None or (parent := running.parent()).has_returned():
            return None
        return parent if parent.lineage.salt == await self.salt() else None

    async def learn(self, parent: Parent, id: str, specs: Sequence[Spec], results: Sequence[Result | None]) -> None:
        catalogue = self._catalogue or await self.catalogue()
        family.learn(parent, catalogue, self.ledger.seal, id, zip(specs, results, strict=True))

    async def _away(self) -> AbstractContextManager[None]:
        parent = await self.parent()
        return family.away(parent) if parent else nullcontext()

    async def contracts(
        self, caller: Caller | None, only: Sequence[str] | None, loaded: Sequence[str]
    ) -> list[Contract]:
        catalogue = await self.catalogue()
        if (caller is None or caller is NOBODY) and (parent := await self.parent()):
            caller = parent.caller
        usable = callable_ = catalogue.usable(caller)
        if only is not None:
            for name in set(only) - catalogue.remembered - builtin_tools.BUILT_IN.keys():
                near = suggest(name, list(catalogue.versions))
                raise UsageError(
                    f"only= names {name!r}, which no worker serves.{f' Did you mean {near[0]}?' if near else ''}"
                )
            usable = [contract for contract in usable if contract.name in only]
        shown = [contract for contract in usable if not contract.defer or contract.name in loaded or only is not None]
        wanted = {*loaded, *(only or ())}
        if only is None and any(contract.defer for contract in usable):
            wanted.add(builtin_tools.SEARCH_TOOLS.name)
        for place, program in enumerate(shown):
            if program.runs:
                shown[place], searches = described(program, callable_)
                wanted |= {builtin_tools.SEARCH_TOOLS.name} if searches else set()
        return [*shown, *(contract for name, contract in builtin_tools.BUILT_IN.items() if name in wanted)]

    async def run(self, request: Request) -> Results:
        """Cancelling the caller's task leaves the turn running: a retry with the same `turn` picks its effects up."""
        if not request.calls:
            return Results(request.format, [], [])
        if running_call.get() and not request.parent and (parent := await self.parent()):
            with family.away(parent):
                results = await self.run(family.as_child(request, parent))
            await self.learn(parent, request.id, results._specs, results)
            return results
        id, failovers = request.id, self.ledger.link.failovers
        with self._turn_span(request) as span, _Naming(id), self._inbox.listening(id) as ear:
            plan, refused = await self._submit(request, span, self._inbox.id)
            if refused is not None:
                return refused
            await ear.wait()
            try:
                kept = self._failover.keep(request, plan, failovers)
                return await self._failover.outlast(kept, partial(self._answers, plan, ear))
            except NotFound:
                raise RedisUnavailable(
                    "Redis has lost the turn: it restarted without persistence, or evicts keys. Run `toolpool doctor`."
                ) from None

    async def _answers(self, plan: Plan, ear: Ear) -> Results:
        if not ear.answers:
            await self._until_answered(plan.id, ear)
        answers = ear.answers or await Reader(self.ledger).answers(plan.id)
        await self.reader.fetch(answers)
        self._read_marks.add(plan.id, ear.size or math.inf)  # Answers that are large do not come with the news.
        return await self._with_effects(_results(plan, answers, self.ledger.seal))

    async def _with_effects(self, results: Results) -> Results:
        if not any(result.status in steps.CUT_SHORT for result in results):
            return results
        return Results(results._format, results._specs, [await self._told(result) for result in results])

    async def _told(self, result: Result) -> Result:
        if result.status not in steps.CUT_SHORT:
            return result
        return await steps.with_effects(result, self.reader, self._catalogue or await self.catalogue())

    async def submit(self, request: Request) -> Receipt:
        if not request.parent and (parent := await self.parent()):
            request = family.as_child(request, parent)
        id, failovers = request.id, self.ledger.link.failovers
        with self._turn_span(request) as span, _Naming(id):
            plan, refused = await self._submit(request, span, None)
            if plan.chord and all("refusal" in call for call in plan.calls):
                await self._inbox.sweeper.sweep()  # No worker may be there to send the body.
        return Receipt(id, len(plan.calls), refused, kept=self._failover.keep(request, plan, failovers))

    async def _submit_again(self, request: Request) -> Results | None:
        log.warning("turn_resubmitted", batch_id=request.id)
        return (await self._submit(request, trace.get_current_span(), self._inbox.id))[1]

    async def receipt(self, id: str, tenant: str | None) -> Receipt:
        turn, _ = await self.reader.find(id, "batch", tenant)
        return Receipt(id, turn.size, chord=await self.reader.chord(turn))

    async def has_sent(self, caller: Caller, turn: Turn) -> bool:
        anonymous = caller.user is None and caller.secrets and self.ledger.seal
        return sent_by(turn, caller, await who(self.ledger, caller, (await self.catalogue()).salt) if anonymous else "")

    def _turn_span(self, request: Request) -> AbstractContextManager[trace.Span]:
        return self._own_span(request) if self.ledger.tracing.enabled else nullcontext(trace.get_current_span())

    @contextmanager
    def _own_span(self, request: Request) -> Iterator[trace.Span]:
        attributes: dict[str, Any] = {
            "toolpool.batch.id": request.id,
            "toolpool.calls": len(request.calls),
            "toolpool.turn": request.turn,
            "toolpool.tenant": request.caller.tenant,
        }
        span = self.ledger.tracing.tracer.start_span("turn", attributes={k: v for k, v in attributes.items() if v})
        try:
            yield span
        finally:
            span.end()

    def _head(self, request: Request, span: trace.Span, catalogue: Catalogue) -> tuple[Head, bool]:
        """Also tells whether a worker has to record the turn's span, because this application records none."""
        context = span.get_span_context()
        self.ledger.tracing.workers_trace = catalogue.workers_trace
        if context.is_valid:
            head = request.head(traceparent(context), context.trace_flags.sampled)
        else:
            head = request.head(new_traceparent(), catalogue.workers_trace)
        if carried := carried_by(context):
            head["carried"] = carried
        return head, catalogue.workers_trace and not context.is_valid

    async def _submit(self, request: Request, span: trace.Span, watcher: str | None) -> tuple[Plan, Results | None]:
        catalogue = self._catalogue or await self.catalogue()
        while True:
            head, rootless = self._head(request, span, catalogue)
            plan = await Planner(request, head, catalogue, self.ledger, self.reader, self._warned).plan()
            plan.watcher, plan.rootless = watcher, rootless
            if "sessions" in head:
                family.refuse_own_sessions(plan)
            reply = await self._offer_safely(plan)
            if reply == "ok":
                return plan, None
            if reply in ("backlog", "memory"):
                return plan, await self._refuse(plan, reply)
            catalogue = await self.catalogue(stale=catalogue)

    async def _offer_safely(self, plan: Plan) -> str:
        """A turn of reads can be submitted again, so it waits for nothing. Any other has to outlast a failover."""
        link = self.ledger.link
        while True:
            failovers = link.failovers
            reply = await self._offer(plan)
            if reply != "ok" or not acts(plan) or await link.stands(failovers):
                return reply

    async def _offer(self, plan: Plan) -> str:
        specs = await turns.stage(self.ledger, plan)
        reply: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._submissions.add((plan, specs, reply), sum(map(len, specs)), max(len(specs), 1))
        return await reply

    async def _send(self, batch: list[_Submission]) -> None:
        batch = [submission for submission in batch if not submission[2].cancelled()]
        try:
            replies = await turns.submit(self.ledger, [(plan, specs) for plan, specs, _ in batch]) if batch else []
        except Exception as error:
            # Those behind have waited as long, and were never sent.
            for _, _, future in (*batch, *self._submissions.take_all()):
                if not future.done():
                    future.set_exception(error)
            return
        for (_, _, future), reply in zip(batch, replies, strict=True):
            if not future.done():
                future.set_result(reply)

    async def _refuse(self, plan: Plan, why: str) -> Results | None:
        """Answers a turn that the pool has no room for. It is recorded only if a chord's body waits for it, or if one
        of its effects may have been sent before: then the ledger answers from the key."""
        log.warning("turn_refused", batch_id=plan.id, cause=why, calls=len(plan.calls))
        verdicts = [
            {"status": call["refusal"], "why": "refused"}
            if "refusal" in call
            else {"status": "unavailable", "why": why}
            for call in plan.calls
        ]
        results = _results(plan, [[verdict, None] for verdict in verdicts], self.ledger.seal)
        if not (
            plan.chord or await effects.knows(self.ledger, [one["effect"] for one in plan.calls if "effect" in one])
        ):
            self.ledger.tracing.record_unrecorded(plan, verdicts)
            return results
        for spec, call, result in zip(plan.specs, plan.calls, results, strict=True):
            spec["arguments"], spec["body"] = None, spec.get("body") or {"text": result.text}
            call["refusal"] = result.status
            spec.pop("sealed", None)
        plan.forced, plan.secrets = True, None
        await self._offer(plan)
        return None

    async def _watch(self, id: str, wants: str, *, recent: bool = False) -> dict[str, int]:
        """A `recent` turn that Redis lacks has been lost, and a history that is down must not hide that."""
        state = await turns.watch(self.ledger, self._inbox.id, id, wants)
        if not state:
            with suppress(HistoryUnavailable) if recent else nullcontext():
                if (events := await self.reader.copied_events(id)) is not None:
                    return {"open": 0, "events": len(events)}
        if not state:
            raise NotFound(f"The batch {id} is no longer in Redis. It may have expired.")
        return state

    async def _until_answered(self, id: str, ear: Ear) -> None:
        while not ear.answers and (await self._watch(id, "answers", recent=True))["open"]:
            await ear.wait()

    async def wait(self, id: str, timeout: float | None, kept: Kept | None = None) -> Results:
        with _Naming(id), await self._away():
            results = await self._failover.outlast(kept, partial(self._wait, id, timeout, time.monotonic(), bool(kept)))
            results = await self._with_effects(results)
        if parent := await self.parent():
            await self.learn(parent, id, results._specs, results)
        return results

    async def _wait(self, id: str, timeout: float | None, began: float, recent: bool) -> Results:
        with self._inbox.listening(id) as ear:
            async with _within(_one_look(timeout), f"Batch {id}"):
                state = await self._watch(id, "answers", recent=recent)
            if state["open"]:
                async with _within(timeout, f"Batch {id}", spent=time.monotonic() - began):
                    await ear.wait()
                    await self._until_answered(id, ear)
            turn, _ = await self.reader.find(id, "batch")
            specs, results = await self.reader.results(turn)
            self._read_marks.add(id, turn.meta.get("bytes", 0))
            return Results(turn.head["format"], specs, results)

    async def events(self, id: str, after: int) -> list[Event]:
        """Waits for the next events. Empty when the turn is answered and there are no more."""
        turn, _ = await self.reader.find(id, "batch")
        with _Naming(turn.id), await self._away(), self._inbox.listening(turn.id) as ear:
            while True:
                failovers = self.ledger.link.failovers
                while (state := await self._watch(turn.id, "events"))["events"] <= after and state["open"]:
                    await ear.wait()
                events = await self.reader.events(turn, after)
                if await self._failover.may_tell(events, failovers):
                    return [
                        one.model_copy(update={"result": await self._told(one.result)})
                        if one.result and one.result.status in steps.CUT_SHORT
                        else one
                        for one in events
                    ]

    async def result(self, id: str, tenant: str | None, timeout: float | None, *, final: bool = True) -> Result:
        """With `final`, `pending` is not an answer."""
        async with _within(_one_look(timeout), f"Call {id}"):
            turn, index = await self.reader.find(id, "call", tenant)

        async def look() -> Result | None:
            await self._watch(turn.id, "events")
            result = await self.reader.latest(turn, index)
            return None if result and final and result.status is Status.PENDING else result

        with _Naming(turn.id), await self._away(), self._inbox.listening(turn.id) as ear:
            result = await look()
            if result is None and isinstance(turn, Copied):
                raise NotFound(f"Redis has lost the call {id}, and the history last saw it waiting.")
            async with _within(timeout, f"Call {id}"):
                while result is None:
                    await ear.wait()
                    result = await look()
            return await self._told(result)

    async def close(self) -> None:
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=1)
        self.reader.close()
        with suppress(OSError):
            await self.ledger.link.close()


def _results(plan: Plan, answers: list[Any], seal: Seal) -> Results:
    pairs = enumerate(zip(plan.specs, answers, strict=True))
    results = [build_result(f"{plan.id}-{index}", spec, stored, plan.head, seal) for index, (spec, stored) in pairs]
    return Results(plan.head["format"], plan.specs, results)


@dataclass(slots=True)
class _Naming:
    """Tells whoever loses Redis meanwhile which batch to come back to."""

    batch_id: str

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RedisUnavailable):
            message = f"{error} If the turn was recorded it goes on; reattach with pool.batch({self.batch_id!r})."
            raise RedisUnavailable(message, self.batch_id) from None


def _one_look(timeout: float | None) -> float | None:
    """Even a timeout of 0 looks once, but no timeout sits out an outage."""
    return None if timeout is None else max(timeout, 2)


@asynccontextmanager
async def _within(timeout: float | None, what: str, spent: float = 0) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout and timeout - spent):
            yield
    except TimeoutError:
        raise WaitTimeout(f"{what} gave no result within {timeout} seconds. Nothing was cancelled.") from None
