"""Takes each delivered call through screening, admission, its lane and its report."""

import asyncio
import inspect
import time
from functools import partial
from typing import Any, Literal

from toolpool_shared.errors import UsageError
from toolpool_shared.ledger import waits
from toolpool_shared.ledger.attempts.exchange import Delivery, Grant
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.loop_thread import LoopThread, start_task
from toolpool_shared.model.context import Caller, Context
from toolpool_shared.model.sealed import open_spec
from toolpool_shared.telemetry.logs import log
from toolpool_workers.attempts.attempt import UNSTARTED, Attempt, clock
from toolpool_workers.attempts.callbacks import finisher, hide_token, refuse_without_url
from toolpool_workers.attempts.filtering import filtered
from toolpool_workers.attempts.outcomes import Outcome
from toolpool_workers.attempts.screening import hook_arguments
from toolpool_workers.attempts.served import LaneName, Served
from toolpool_workers.attempts.signals import Announced, listening
from toolpool_workers.dispatch.admitter import Admitter
from toolpool_workers.dispatch.followers import Followers
from toolpool_workers.dispatch.hooks import HookRunner
from toolpool_workers.dispatch.intake import Intake
from toolpool_workers.dispatch.journal import Journal, Observer, Watcher
from toolpool_workers.dispatch.parents import Parents
from toolpool_workers.dispatch.policies import Policies
from toolpool_workers.dispatch.reporter import Reporter
from toolpool_workers.lanes.loop import LoopLane
from toolpool_workers.lanes.processes import ProcessLane
from toolpool_workers.lanes.threads import ThreadLane
from toolpool_workers.sessions.host import Host

# How long a cancelled task or a killed child gets to stop, before its caller is answered without it.
_STOP_SECONDS = 0.25
# Many attempts are over this soon, and never need a timer of their own.
_YOUNG_SECONDS = 0.01


class Dispatcher:
    """Runs on the control loop, which never runs users' code. `accept`, `began` and `stopped` are for other threads."""

    def __init__(
        self,
        name: str,
        ledger: Ledger,
        intake: Intake,
        control: LoopThread,
        tools_loop: LoopThread,
        references: list[list[str]],
        observer: Observer | None,
        host: Host,
    ) -> None:
        self.host = host
        self._ledger = ledger
        self.policies = Policies(ledger)
        self._intake = intake
        self._control = control
        self._reporter = Reporter(ledger, control, self._reported)
        self._parents = Parents(ledger, self.policies, intake, control)
        self._followers = Followers(ledger, intake, adopt=self._adopt, start=self._start, hand_back=self.hand_back)
        self._tasks: set[asyncio.Task[None]] = set()
        self.loop_lane = LoopLane(tools_loop, self, ledger.settings.threads)
        self._thread_lane = ThreadLane(self.loop_lane, self)
        self._process_lane = ProcessLane(ledger.settings, references, self)
        self._starters = {
            "loop": self.loop_lane.start,
            "thread": self._thread_lane.start,
            "process": self._process_lane.start,
        }
        self._hooks = HookRunner(tools_loop, self._thread_lane, intake)
        self._reporter.progress.hooks = self._hooks
        self._admitter = Admitter(
            name,
            ledger,
            self.policies,
            intake,
            self._hooks,
            start=self._start,
            hand_back=self.hand_back,
            drop=self._drop,
        )
        # Every attempt that holds a lease, by that lease.
        self.attempts: dict[str, Attempt] = {}
        self._young: list[Attempt] = []
        self._journal = Journal(observer)
        self.watcher: Watcher | None = None

    def accept(self, served: Served, delivery: Delivery) -> None:
        attempt = self._prepare(served, delivery)
        self._intake.take(served.lane)
        if delivery.grant:
            self._control.post(self._receive_granted, attempt, delivery.grant, self._intake.asked)
        else:
            self._control.post(self._receive, attempt)

    def _prepare(self, served: Served, delivery: Delivery) -> Attempt:
        call_id, _, token, spec, head, secrets, _ = delivery
        came_sealed, unopened = "sealed" in spec, None
        try:
            if came_sealed:
                open_spec(spec, self._ledger.seal)
            secrets = self._ledger.seal.open(secrets) if isinstance(secrets, str) else secrets
        except UsageError as error:
            secrets, unopened = None, f"Its worker cannot open what was sealed. {error}"
        if served.policy.redact:  # A deploy may have added some since it was submitted.
            spec["redact"] = list(dict.fromkeys((*spec.get("redact", ()), *served.policy.redact)))
        ctx = Context(call_id, Caller._stored(head, secrets), state=served.state, tool=spec["tool"])
        attempt = Attempt(token, served, spec, head, ctx)
        attempt.came_sealed, ctx._on_progress = came_sealed, partial(self._reporter.progress.note, attempt)
        attempt.kin, ctx._call = self._parents, attempt
        if unopened:
            log.error("call_not_opened", **attempt.log_fields(), cause=unopened)
            attempt.refuse_for_now(unopened)
        elif not served.tool._signature.runs_own_code:
            attempt.bind()
        return attempt

    def began(self, attempt: Attempt) -> None:
        self._control.post(self._reporter.report, attempt, Outcome("started"))

    def stopped(self, attempt: Attempt, outcome: Outcome) -> None:
        self._control.post(self._filter if attempt.served.tool._filters else self._end, attempt, outcome)

    def _filter(self, attempt: Attempt, outcome: Outcome) -> None:
        async def filter_and_end() -> None:
            served, run = attempt.served, partial(self._hooks.run, attempt)
            self._end(attempt, await filtered(served.tool, outcome, attempt.ctx, served.policy.effect, run))

        if not outcome.body:
            return self._end(attempt, outcome)
        # The tool has stopped in time. A slow filter must not put its effect in doubt.
        attempt.filtering = True
        if attempt.timer:
            attempt.timer.cancel()
        return start_task(self._tasks, filter_and_end())

    def _receive(self, attempt: Attempt) -> None:
        self.attempts[attempt.lease] = attempt
        self._admitter.consider(attempt)

    def _receive_granted(self, attempt: Attempt, grant: Grant, asked: float) -> None:
        self.attempts[attempt.lease] = attempt
        self._admitter.take_granted(attempt, grant, asked)

    def _start(self, attempt: Attempt, grant: Grant, asked: float) -> None:
        served, ctx, tracing = attempt.served, attempt.ctx, self._ledger.tracing
        # Well within the lease, so that there is time to renew it before the keeper would stop the attempt.
        attempt.renewed, attempt.start_by = asked, asked + self._ledger.settings.lease_seconds * 0.7
        attempt.granted, attempt.waited = clock(), int(grant["waited"]) / 1000
        ctx.attempt, ctx.idempotency_key = (
            grant.get("run") or grant.get("finish") or grant["reconcile"],
            grant.get("key"),
        )
        ctx.approved_by = grant.get("approved_by")
        if attempt.head.get("traced") and tracing.enabled:
            began = time.time_ns() - int(grant["waited"]) * 10**6
            attempt.span = tracing.open_call(attempt.id, attempt.head, attempt.spec, began)
        if not self._young:
            self._control.loop.call_later(_YOUNG_SECONDS, self._time_the_young)
        self._young.append(attempt)
        lane = served.lane
        if "reconcile" in grant:
            hook = served.tool._reconcile or _cannot_reconcile
            attempt.reconciling, lane = True, "loop" if inspect.iscoroutinefunction(hook) else "thread"
            attempt.invoke = partial(hook, hook_arguments(served.tool, attempt.spec["arguments"]), ctx)
        elif "state" in grant:
            lane = self._go_on(attempt, grant)
        elif served.tool._signature.reads_callback_url and not self._ledger.settings.public_url:
            attempt.invoke, lane = partial(refuse_without_url, ctx), "thread"
        elif listening():
            attempt.invoke = Announced(attempt.invoke, served.tool, attempt.spec["arguments"], ctx)
        if watcher := self.watcher:
            watcher.started(attempt)
        if served.has_followers and not attempt.follows:
            self._followers.consider(attempt)
        if not served.tool._session or attempt.reconciling or "state" in grant:
            self._launch(attempt, lane)
        elif "session" in grant:
            launch, fail = partial(self._launch, attempt, lane), partial(self.stopped, attempt)
            self.host.visit(attempt, grant["session"], launch, fail)
        else:
            self.hand_back(attempt)

    def _go_on(self, attempt: Attempt, grant: Grant) -> LaneName:
        """For a call that has waited."""
        seal = self._ledger.seal
        try:
            state, finishes = waits.unpack(grant["state"], seal)
            payload = waits.unpack(grant["payload"], seal) if "payload" in grant else None
        except UsageError as error:
            attempt.invoke = partial(_fail, error)
            return "thread"
        if "run" in grant:
            attempt.dropped_with = state
            return attempt.served.lane
        hide_token(attempt.ctx, self.policies.salt)  # A vendor may quote it.
        attempt.ctx.cancelled |= "cancelled" in grant
        hook = finisher(attempt.served.tool, finishes)
        attempt.finishing, attempt.invoke = True, partial(hook, state, payload, attempt.ctx)
        return "loop" if inspect.iscoroutinefunction(hook) else "thread"

    def _launch(self, attempt: Attempt, lane: LaneName) -> None:
        try:
            self._starters[lane](attempt)
        except RuntimeError as error:
            log.error("call_not_started", **attempt.log_fields(), error=repr(error))
            self.hand_back(attempt)

    def hand_back(self, attempt: Attempt) -> None:
        """Returns an admitted call to its queue, unless its tool has begun."""
        if attempt.forbid():
            self._end(attempt, UNSTARTED)

    def _time_the_young(self) -> None:
        young, self._young = self._young, []
        for attempt in young:
            if not (attempt.ended or attempt.filtering):
                self._time_out(attempt)

    def _time_out(self, attempt: Attempt) -> None:
        # The timeout is the tool's: waiting for a thread, a process or its children does not count.
        now = attempt.away_since if attempt.away else clock()
        left = attempt.served.policy.timeout - (now - attempt.began - attempt.spared if attempt.began else 0)
        left = max(left, _STOP_SECONDS) if attempt.away else left
        if left > 0.001:
            attempt.timer = self._control.loop.call_later(left, self._time_out, attempt)
            return
        self.stop(attempt, "timeout")
        if not attempt.ended:
            attempt.timer = self._control.loop.call_later(_STOP_SECONDS if attempt.halt else 0, self._overrun, attempt)

    def _overrun(self, attempt: Attempt) -> None:
        log.warning("call_overran", **attempt.log_fields(), timeout=attempt.served.policy.timeout)
        self._reporter.report(attempt, Outcome("overrun"))

    def stop(self, attempt: Attempt, why: Literal["timeout", "lost"]) -> None:
        """Stops what can be stopped. The attempt keeps its lease and its room until the tool really has."""
        if attempt.ended or attempt.stopping:
            return
        attempt.stopping = why
        attempt.ctx.cancelled |= not attempt.finishing  # `finish` would take it for its call's, and stop the work.
        if attempt.granted:
            self.hand_back(attempt)
        if attempt.halt:
            attempt.halt()

    def _end(self, attempt: Attempt, outcome: Outcome) -> None:
        if attempt.ended:
            return
        attempt.ended = True
        if attempt.away:
            self._parents.come_back(attempt)
        if attempt.timer:
            attempt.timer.cancel()
        if attempt.served.has_followers and outcome.kind != "unstarted":
            current = self.policies.apply(attempt.own, effect=False) is attempt.served
            attempt.successor = self._followers.pass_on(attempt, outcome.kind == "ok" and current)
        elif attempt.served.has_followers:
            self._followers.let_go(attempt, False)
        self._intake.free_early(attempt.served.lane, attempt, len(outcome.body or b""))
        # What a stopped tool says may be half of it. Only an effect's return still counts: it happened.
        counts = outcome.kind == "unstarted" or (outcome.kind in ("ok", "later") and attempt.served.policy.effect)
        if attempt.stopping and not counts:
            outcome = Outcome(attempt.stopping, detail=outcome.detail)
        if attempt.after:
            outcome = attempt.after(outcome)
        if outcome.body and (attempt.ctx._hidden or attempt.ctx._of_children):
            outcome = outcome._replace(body=attempt.sealed(outcome.body, self._ledger.seal))
        self._reporter.report(attempt, outcome)
        if watcher := self.watcher:
            watcher.ended(attempt, outcome)
        if outcome.kind != "unstarted":
            self._journal.add(attempt, outcome)

    def _reported(self, attempt: Attempt) -> None:
        self._intake.free_reported(attempt.served.lane, attempt)
        if attempt.successor:
            self._followers.consider(attempt.successor)
        self._forget(attempt)

    def _adopt(self, served: Served, delivery: Delivery) -> Attempt:
        attempt = self._prepare(served, delivery)
        self._intake.take(served.lane)
        self.attempts[attempt.lease] = attempt
        return attempt

    def _drop(self, attempt: Attempt) -> None:
        attempt.ended = True
        if attempt.away:
            self._parents.come_back(attempt)
        self._intake.free(attempt.served.lane)
        self._forget(attempt)

    def _forget(self, attempt: Attempt) -> None:
        self.attempts.pop(attempt.lease, None)
        # These point back at the attempt. Without them it is freed at once, not by the garbage collector.
        attempt.ctx._on_progress = attempt.ctx._call = attempt.halt = attempt.timer = attempt.successor = None

    async def close(self) -> None:
        await self._process_lane.close()
        self._thread_lane.close()
        self._journal.flush()


def _fail(error: Exception) -> None:
    raise error


def _cannot_reconcile(arguments: dict[str, Any], ctx: Context) -> None:
    raise LookupError("This worker's version of the tool has no reconcile function.")
