"""Builds the requests by which attempts ask the ledger for admission."""

from pydantic_core import to_json

from toolpool_shared.ledger.attempts.exchange import Ask, Charge, Rules
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.effects import protect
from toolpool_shared.ledger.effects.identity import identify, scope_of, spell
from toolpool_shared.ledger.limits import gate_key, limit_key
from toolpool_shared.ledger.limits.budgets import UNIT
from toolpool_shared.ledger.scripts import add_blob
from toolpool_shared.ledger.sessions import session_id
from toolpool_shared.model.contract import CALLER_FIELDS, LimitRule
from toolpool_shared.model.records import Effect, batch_of, digest, index_of, milliseconds
from toolpool_shared.model.results import Status
from toolpool_shared.redaction import shown_briefly
from toolpool_workers.attempts.attempt import Attempt
from toolpool_workers.attempts.outcomes import say
from toolpool_workers.attempts.served import Served
from toolpool_workers.dispatch.approvals import describe_values
from toolpool_workers.dispatch.likeness import cache_of, circuit_of


class Rulebook:
    """Gathers the rules for the attempts of one request."""

    def __init__(self, worker: str, revision: str) -> None:
        self.rules = Rules(worker=worker, revision=revision, terms=[], sizes={}, names={})
        self._numbers: dict[Served, int] = {}

    def number_of(self, served: Served) -> int:
        if served not in self._numbers:
            self._numbers[served] = len(self._numbers) + 1
            self.rules["terms"].append(served.terms)
            self.rules["names"] |= served.names
            for key, declared in served.sizes.items():
                self.rules["sizes"].setdefault(key, []).extend(declared)
        return self._numbers[served]

    def add_standing(self, served: Served) -> None:
        """For a tool that `asks_alike`."""
        contract = served.tool._contract
        ask = Ask(terms=self.number_of(served), contracts=f'"contracts":["{contract.hash}"]')
        _add_gates(ask, [(limit_key(rule), rule) for rule in served.policy.limits])
        self.rules.setdefault("asks", {})[contract.route] = ask


def _add_gates(ask: Ask, gates: list[tuple[str, LimitRule]]) -> None:
    if gates:
        ask["gates"] = sorted({gate for gate, _ in gates})
    if waits := sorted(((gate, rule.max_wait) for gate, rule in gates if rule.max_wait is not None), reverse=True):
        ask["waits"] = {gate: milliseconds(wait) for gate, wait in waits}


def _charge(attempt: Attempt, gate: str, rule: LimitRule) -> Charge:
    charge = Charge(gate=gate, every=str(rule.every), cost=UNIT if rule.cost is None else attempt.costs[rule])
    if not set(rule.per).isdisjoint(CALLER_FIELDS):
        charge["owned"] = True
        if "tenant" in attempt.head:
            charge["tenant"] = attempt.head["tenant"]
        if "user" in attempt.head and "caller.user" in rule.per:
            charge["user"] = attempt.head["user"]
    return charge


def _effect_of(attempt: Attempt) -> Effect:
    spec, head, policy, tool = attempt.spec, attempt.head, attempt.served.policy, attempt.served.tool
    kind, name, ordinal = spec.get("scope") or (*scope_of(head, batch_of(attempt.id), tool.name, spec["id"]), 0)
    if "effect" not in spec and policy.repeatable:
        ordinal = index_of(attempt.id)
    spelled = spell(tool.name, policy, tool._checker, attempt.validated, head)
    return identify(tool.name, spelled, head, head.get("who"), (kind, name), ordinal)


async def _describe_effect(attempt: Attempt, ask: Ask, ledger: Ledger, blobs: list[bytes]) -> None:
    spec, head, tool = attempt.spec, attempt.head, attempt.served.tool
    # A pool cannot ask the tool's type what a value means, and a deploy may have come since it planned the call.
    planned = "effect" in spec and "original" not in spec and spec["contracts"] == [tool._contract.hash]
    if not planned or attempt.validated != attempt.given:
        ask["effect"] = _effect_of(attempt)
        await protect(ledger, [(tool.name, ask["effect"])], head, head.get("who"))
        ask["noted"] = shown_briefly(spec["arguments"], attempt.redacted)
    if tool._filters:
        caller = to_json([head.get(field) for field in ("user", "who", "roles", "data")], inf_nan_mode="strings")
        ask["view"] = digest(caller, *tool._contract.policy.guards, length=12)
    if attempt.replay:
        ask["filtered"], ask["body"] = attempt.replay[0], add_blob(blobs, attempt.replay[1])


async def ask_for(attempt: Attempt, rulebook: Rulebook, ledger: Ledger, blobs: list[bytes]) -> Ask:
    served, spec, head = attempt.served, attempt.spec, attempt.head
    policy, tool, hashing = served.policy, served.tool, ledger.hashing
    ask = Ask(id=attempt.id, token=attempt.token, terms=rulebook.number_of(served))
    if served.leader and served.leader != tool._contract.hash:
        ask["leave_to"] = served.leader
    if refusal := attempt.refusal:
        ask["refusal"], ask["body"] = refusal.status, add_blob(blobs, say(refusal.text))
        if refusal.detail:
            ask["detail"] = add_blob(blobs, to_json(refusal.detail))
        # The workers whose schema took the arguments may still be there. A leader's would only hand the call back.
        if (
            refusal.status is Status.INVALID_ARGUMENTS
            and not served.leader
            and spec["contracts"][0] != tool._contract.hash
        ):
            ask["leave_to"] = spec["contracts"][0]
        return ask
    if policy.effect:
        await _describe_effect(attempt, ask, ledger, blobs)
    # Without the function that would decide, the safe answer is to ask.
    always = policy.approval == "always" or (policy.approval == "sometimes" and not tool._approval)
    if people := max(attempt.approvals_wanted, policy.approvals if always else 0):
        ask["approval"], ask["noted"] = True, shown_briefly(spec["arguments"], attempt.redacted)
        if people > 1:
            ask["people"] = people
    if policy.approval != "never":
        describe_values(attempt, ask, ledger, blobs)
    if tool._session:
        ask["session"] = session_id(tool._session._rule, tool._checker, attempt.validated, head, hashing)
    if policy.cache and not policy.effect:
        ask["cache"] = cache_of(policy.cache, attempt, ledger)
    if policy.breakers:
        ask["circuits"] = [circuit_of(rule, attempt, ledger) for rule in policy.breakers]
    if policy.limits:
        gates = [(gate_key(rule, tool._checker, attempt.validated, head, hashing), rule) for rule in policy.limits]
        # During a deploy, one budget may have several rules. The dearest counts.
        charges = sorted((_charge(attempt, *one) for one in gates if one[1].every), key=lambda charge: charge["cost"])
        if charges:
            ask["budgets"] = list({charge["gate"]: charge for charge in charges}.values())
            gates = [one for one in gates if not one[1].every]
        _add_gates(ask, gates)
        for gate, rule in gates:
            if rule.cost is not None:
                costs = ask.setdefault("costs", {})
                costs[gate] = max(costs.get(gate, 0), attempt.costs[rule])
    return ask
