"""Screens attempts under the policy that holds now, and asks the ledger whether they may start."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from toolpool_shared.connection.replicas import Stake
from toolpool_shared.errors import UsageError
from toolpool_shared.ledger import attempts as ledger_attempts
from toolpool_shared.ledger.attempts.exchange import Ask, Grant
from toolpool_shared.ledger.batcher import Batcher
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.records.reader import Reader
from toolpool_shared.loop_thread import start_task
from toolpool_shared.model.answers import denied_by_roles
from toolpool_shared.model.records import Body
from toolpool_shared.model.results import Status
from toolpool_shared.model.sealed import open_body, seal_whole
from toolpool_shared.telemetry.logs import log
from toolpool_workers.attempts.attempt import Attempt, clock
from toolpool_workers.attempts.costs import price
from toolpool_workers.attempts.filtering import filtered
from toolpool_workers.attempts.outcomes import Outcome
from toolpool_workers.attempts.screening import Refusal, broken_check, screen
from toolpool_workers.attempts.served import Served
from toolpool_workers.dispatch import storing
from toolpool_workers.dispatch.admission import Rulebook, ask_for
from toolpool_workers.dispatch.approvals import pin_defaults
from toolpool_workers.dispatch.hooks import HookRunner
from toolpool_workers.dispatch.intake import Intake
from toolpool_workers.dispatch.policies import Policies

_MOST_STANDING = 8  # They go with every fetch.
# A fetch waits for calls, and what it grants counts from before that wait.
_SHORTEST_LEASE_SECONDS = 2


class Admitter:
    """Runs on the control loop. Each attempt ends up in one of `start`, `hand_back` and `drop`."""

    def __init__(
        self,
        name: str,
        ledger: Ledger,
        policies: Policies,
        intake: Intake,
        hooks: HookRunner,
        *,
        start: Callable[[Attempt, Grant, float], None],
        hand_back: Callable[[Attempt], None],
        drop: Callable[[Attempt], None],
    ) -> None:
        self._name = name
        self._ledger = ledger
        self._policies = policies
        self._intake = intake
        self._hooks = hooks
        self._start = start
        self._hand_back = hand_back
        self._drop = drop
        # Effects wait until their start is safe, and reads must not wait with them.
        self._admissions = {stake: Batcher(partial(self._admit, stake)) for stake in (Stake.ROUTINE, Stake.EFFECT)}
        self._confirmations = {stake: Batcher(partial(self._confirm, stake)) for stake in self._admissions}
        self._standing: list[Served] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def consider(self, attempt: Attempt) -> None:
        spec = attempt.spec
        served = attempt.served = self._policies.apply(attempt.own, effect="effect" in spec)
        attempt.revision = self._policies.revision
        if served.screened or "shown" in spec or spec["contracts"][0] != served.tool._contract.hash:
            start_task(self._tasks, self._screen(attempt))
        else:
            self._check_roles(attempt)
            self._ask(attempt)

    def take_granted(self, attempt: Attempt, grant: Grant, asked: float) -> None:
        """For a call that a standing ask has admitted. If this worker has anything against it, it comes again."""
        stake = _stake_of(attempt)
        if attempt.refusal:
            self._hand_back(attempt)
        elif (stake is Stake.EFFECT or attempt.served.policy.limits) and self._ledger.link.must_confirm(stake):
            self._confirmations[stake].add((attempt, grant, asked))
        else:
            self._start(attempt, grant, asked)

    async def _confirm(self, stake: Stake, granted: list[tuple[Attempt, Grant, float]]) -> None:
        try:
            safe = await ledger_attempts.confirm(self._ledger, [attempt.lease for attempt, *_ in granted], stake)
        except Exception as error:
            log.error("admission_failed", error=repr(error))
            safe = [False] * len(granted)
        if self._ledger.link.hazard:
            self._intake.fetcher.standing = None
        for (attempt, grant, asked), may_start in zip(granted, safe, strict=True):
            if may_start and not attempt.stopping:
                self._start(attempt, grant, asked)
            else:
                self._hand_back(attempt)

    def _ask(self, attempt: Attempt) -> None:
        stake = _stake_of(attempt)
        if stake is Stake.EFFECT and (hazard := self._ledger.link.hazard) and not attempt.refusal:
            attempt.refuse_for_now(hazard)
        self._admissions[stake].add(attempt)

    def _check_roles(self, attempt: Attempt) -> None:
        policy = attempt.served.policy
        if policy.roles and not policy.allows(attempt.ctx.caller.roles):
            attempt.refusal = Refusal(Status.DENIED, denied_by_roles(attempt.served.tool.name))

    async def _screen(self, attempt: Attempt) -> None:
        try:
            served, submitted_under = attempt.served, attempt.spec["contracts"][0]
            other = submitted_under != served.tool._contract.hash
            pinned = pin_defaults(attempt, await self._policies.contract(submitted_under) if other else None)
            run = partial(self._hooks.run, attempt)
            self._check_roles(attempt)
            if (pinned or not hasattr(attempt, "validated")) and not attempt.refusal:
                await run(attempt.bind)
            if not attempt.refusal:
                verdict = await screen(served.tool, served.guards, attempt.spec["arguments"], attempt.ctx, run)
                attempt.refusal = verdict if isinstance(verdict, Refusal) else None
                attempt.approvals_wanted = verdict if isinstance(verdict, int) else 0
            if served.priced and not attempt.refusal:
                attempt.refusal = await price(attempt, run)
        except Exception as error:
            attempt.refusal = broken_check(attempt.served.tool, error, attempt.ctx)
        self._ask(attempt)

    def _is_screened_afresh(self, attempt: Attempt) -> bool:
        """If the catalogue has changed its tool's policy meanwhile, it is screened again."""
        if attempt.revision == self._policies.revision:
            return True
        if self._policies.apply(attempt.own, effect="effect" in attempt.spec) is attempt.served:
            return True
        if attempt.refusal and attempt.refusal.status is Status.DENIED:
            attempt.refusal = None
        self.consider(attempt)
        return False

    async def _ask_for(self, attempt: Attempt, rulebook: Rulebook, blobs: list[bytes]) -> Ask:
        try:
            return await ask_for(attempt, rulebook, self._ledger, blobs)
        except UsageError as error:  # It needs a key that this worker lacks.
            attempt.refuse_for_now(str(error))
            return await ask_for(attempt, rulebook, self._ledger, blobs)

    async def _admit(self, stake: Stake, attempts: list[Attempt]) -> None:
        asked, blobs = clock(), list[bytes]()
        rulebook = Rulebook(self._name, self._policies.revision)
        attempts = [attempt for attempt in attempts if self._is_screened_afresh(attempt)]
        if not attempts:
            return
        try:
            asks = [await self._ask_for(attempt, rulebook, blobs) for attempt in attempts]
            grants, safe = await ledger_attempts.admit(self._ledger, asks, rulebook.rules, blobs, stake)
            if grants is False:
                await self._policies.refresh()
                for attempt in attempts:
                    self._ask(attempt)
                return
        except Exception as error:
            log.error("admission_failed", error=repr(error))
            grants, safe = [False] * len(attempts), True
        if unsafe := stake is Stake.EFFECT and not safe and any(grants):
            log.warning("effects_held_back", cause="Redis did not confirm that their start is safe")
        if stake is Stake.ROUTINE or not self._ledger.link.hazard:
            self._let_stand({attempt.served for attempt in attempts}, rulebook.rules["revision"])
        for attempt, grant in zip(attempts, grants, strict=True):
            if not grant:
                if refusal := attempt.refusal:
                    log.info("call_refused", **attempt.log_fields(), status=refusal.status, exception=refusal.detail)
                self._drop(attempt)
            elif "filter" in grant:
                start_task(self._tasks, self._filter_replay(attempt, grant))
            # A request that came twice can be granted though its second screening refused it.
            elif attempt.stopping or unsafe or "withdrawn" in grant or (attempt.refusal and "run" in grant):
                self._hand_back(attempt)
            else:
                self._start(attempt, grant, asked)

    def _let_stand(self, admitted: set[Served], revision: str) -> None:
        """Has later fetches bring along the ask of tools that have just been admitted, which saves a round trip."""
        fetcher = self._intake.fetcher
        known = self._standing if fetcher.standing and fetcher.standing["revision"] == revision else []
        more = [served for served in admitted if served.asks_alike and served not in known]
        if more and self._ledger.settings.lease_seconds >= _SHORTEST_LEASE_SECONDS:
            self._standing, rulebook = [*known, *more][-_MOST_STANDING:], Rulebook(self._name, revision)
            for served in self._standing:
                rulebook.add_standing(served)
            fetcher.standing = rulebook.rules

    async def _filter_replay(self, attempt: Attempt, grant: Grant) -> None:
        """The stored result has passed the filters for another caller, who may see more than this one."""
        answer: list[Any] = [{}, from_json(grant["filter"]) or Body(text="")]
        await Reader(self._ledger).fetch([answer], for_caller=False)
        stored: Body = answer[1]
        seal = self._ledger.seal
        opened = open_body(stored, seal, attempt.head) if "sealed" in stored else stored
        outcome = Outcome("ok" if grant["status"] == "ok" else "failed", to_json(opened))
        outcome = await filtered(attempt.served.tool, outcome, attempt.ctx, True, partial(self._hooks.run, attempt))
        body = attempt.sealed(outcome.body or b"null", seal)
        if seal and "sealed" in stored:  # This call may not know all that it quotes, such as an earlier token.
            body = to_json(seal_whole(from_json(outcome.body or b"{}"), seal, attempt.head))
        if len(body) > storing.LARGE_BYTES and self._ledger.settings.store:
            body = (await storing.stored(self._ledger, attempt, Outcome("ok", body))).body or b"null"
        attempt.replay = grant["of"], body
        self._ask(attempt)


def _stake_of(attempt: Attempt) -> Stake:
    return Stake.EFFECT if attempt.served.policy.effect else Stake.ROUTINE
