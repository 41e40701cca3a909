"""An attempt that waits for its children gives its room back, and its timeout stands still."""

from functools import partial
from typing import Any

from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.effects.identity import identify, scope_of, spell, under_key
from toolpool_shared.ledger.sessions import session_id
from toolpool_shared.loop_thread import LoopThread
from toolpool_shared.model.family import Lineage, Parent, without_round
from toolpool_shared.model.records import batch_of, digest, index_of
from toolpool_workers.attempts.attempt import Attempt, clock
from toolpool_workers.attempts.callbacks import callback_url
from toolpool_workers.dispatch.intake import Intake
from toolpool_workers.dispatch.policies import Policies


class Parents:
    def __init__(self, ledger: Ledger, policies: Policies, intake: Intake, control: LoopThread) -> None:
        self._ledger = ledger
        self._policies = policies
        self._intake = intake
        self._control = control
        self._shared: dict[str, Any] = {}

    def callback_url(self, attempt: Attempt) -> str:
        return callback_url(attempt.ctx, self._policies.salt, self._ledger.settings)

    def parent(self, attempt: Attempt) -> Parent:
        away = partial(self._control.post, self._away, attempt)
        ctx, settings = attempt.ctx, self._ledger.settings
        return Parent(
            self._lineage(attempt), ctx, settings, self._shared, away, lambda: attempt.ended and not attempt.stopping
        )

    def _lineage(self, attempt: Attempt) -> Lineage:
        spec, head, policy, tool = attempt.spec, attempt.head, attempt.served.policy, attempt.served.tool
        hashing, values = self._ledger.hashing, getattr(attempt, "validated", spec["arguments"])
        kind, scope, ordinal = spec.get("scope") or (*scope_of(head, batch_of(attempt.id), tool.name, spec["id"]), 0)
        if "effect" not in spec and policy.repeatable:
            ordinal = index_of(attempt.id)
        spelled = spell(tool.name, policy, tool._checker, values, head)
        # A parent whose key has ended is meant to run again, and its children's keys may last longer.
        if policy.keeps_result and policy.key_ttl:
            spelled = spelled._replace(fields=())
        effect = identify(tool.name, spelled, head, head.get("who"), (kind, scope), ordinal)
        name = (under_key(effect, hashing.keyed) if tool.name in hashing.tools else effect)["names"][0]
        response = scope if kind == "response" else None
        kind, scope = scope_of(head, batch_of(attempt.id), tool.name, spec["id"], response)
        bare = digest(effect["caller"], kind, without_round(scope))
        sessions = [*head.get("sessions", ())]
        if tool._session and not attempt.finishing:
            sessions.append(session_id(tool._session._rule, tool._checker, values, head, hashing))
        depth, salt, nameless = head.get("depth", 0), self._policies.salt, "nameless" in spec
        return Lineage(attempt.id, salt, name, bare, depth, head["trace"], sessions, attempt.dropped_with, nameless)

    def _away(self, attempt: Attempt, step: int) -> None:
        if attempt.ended or (step < 0 and not attempt.away):
            return
        if step < 0 and attempt.away == 1:
            return self.come_back(attempt)
        if not attempt.away:
            attempt.away_since = clock()
            self._intake.free(attempt.served.lane)
        attempt.away += step

    def come_back(self, attempt: Attempt) -> None:
        """It does not wait for room, which its own children's siblings may have: it is often about to end."""
        attempt.away = 0
        attempt.spared += clock() - max(attempt.away_since, attempt.began or clock())
        self._intake.take(attempt.served.lane)
