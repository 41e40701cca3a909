"""The rules, as an onlooker can check them: it is told what workers and people did, and judges every reply."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.ledger.rig import PREFIX
from tests.ledger.tools import KEY_TTL, LEASE, RETRIES, SIZES, TIMEOUT
from toolpool_shared.model.stored import read_steps

# What an attempt says when it knows that nothing happened.
HARMLESS = ("rejected", "retry", "unstarted")


@dataclass(eq=False)
class Run:
    """An attempt that was admitted."""

    attempt: object
    granted: int
    reconciling: bool
    heard: bool = True  # Its worker has the grant.
    began: bool = False
    leased: bool = True
    overran: bool = False

    @property
    def call(self):
        return self.attempt.call


@dataclass
class Facts:
    """What is known of one call."""

    state: str | None = None
    wait: str | None = None
    first: list | None = None
    status: str | None = None
    asked: bool = False
    reconciling: bool = False
    parkings: int = 0  # at a cap or a rate
    approved: bool = False
    cancelled: bool = False
    retried: bool = False
    attempts: int = 0
    idempotency_key: str | None = None
    maybe_happened: int = 0  # runs of its effect that nobody has ruled out
    safe_at: int = 0
    values: set = field(default_factory=set)
    value: str | None = None
    settled: int | None = None
    doubted: bool = False
    awaited_key: str | None = None  # whose doubt it shares: it hears of whichever call settles that key
    was_unknown: bool = False  # It was told so, at first or after `pending`.
    replayed: bool = False  # A retry has been given the result of its doubt.


@dataclass
class Breaker:
    failures: int = 0
    till: int | None = None
    probe: Run | None = None


class Model:
    def __init__(self, rig):
        self.rig = rig
        self.facts = defaultdict(Facts)
        self.runs = []  # those that have not reported their end
        self.starts = defaultdict(list)  # by rate: when tools really began
        self.stamps = defaultdict(list)  # by rate: when the ledger learned that they may have
        self.pauses = {}
        self.sizes = dict(SIZES)
        self.breakers = defaultdict(Breaker)
        self.idempotency_keys = set()
        self.leases_before = set()  # before the admission that is being judged

    def holding(self):
        return [run for run in self.runs if run.leased and not run.reconciling]

    def is_late(self, call):
        deadline = call.turn.deadline
        return bool(deadline) and deadline <= self.rig.now and self.facts[call].status != "pending"

    def remembered(self, call):
        """Whether this call's effect may have happened, as far as its key must still know."""
        facts = self.facts[call]
        return facts.maybe_happened if facts.settled is None else self.rig.now < facts.settled + KEY_TTL

    def effects(self, call, same):
        others = (other for other in self.rig.calls.values() if other.effect and other is not call)
        return [other for other in others if other.effect[same] == call.effect[same]]

    def assert_nothing_can_still_happen(self, call):
        assert all(run.call is not call for run in self.holding()), "an attempt still holds its lease"
        assert self.rig.now >= self.facts[call].safe_at, "a frozen worker could still be running it"

    def admitted(self, attempt, grant):
        call, facts = attempt.call, self.facts[attempt.call]
        first_time, facts.asked = not facts.asked, facts.asked or attempt.lease in self.leases_before
        if not grant:
            return None
        assert attempt.lease in self.leases_before, "admitted without a lease"
        run = Run(attempt, self.rig.now, "reconcile" in grant)
        if run.reconciling:
            assert call.tool.reconcile and facts.maybe_happened
            self.assert_nothing_can_still_happen(call)
        else:
            self._may_run(call, facts, grant)
            self._within_limits(run)
            if call.effect:
                self._at_most_once(call, facts, grant, first_time)
        self.runs.append(run)
        return run

    def _may_run(self, call, facts, grant):
        assert facts.status in (None, "pending"), "it ran after its answer"
        assert not facts.cancelled, "it ran after it was cancelled"
        assert not self.is_late(call), "it started after the deadline"
        assert facts.approved or not call.tool.approval, "it ran without approval"
        facts.attempts += 1
        assert grant["run"] == facts.attempts <= RETRIES + 1

    def _within_limits(self, run):
        call, now, holding = run.call, self.rig.now, self.holding()
        for gate in call.gates:
            size, window = self.sizes[gate[:13]]
            assert window or sum(gate in other.call.gates for other in holding) < size, "a cap was passed"
        if width := call.turn.width:
            assert len({other.call for other in holding if other.call.turn is call.turn} | {call}) <= width
            earlier = call.turn.calls[: call.index]
            ordered = width == 1 and not any(self.facts[one].retried for one in call.turn.calls)
            assert not ordered or all(self.facts[one].status or self.facts[one].asked for one in earlier), (
                "out of order"
            )
        assert now >= self.pauses.get(call.tool, 0), "it started during a pause"
        breaker = self.breakers[call.tool]
        if breaker.till is not None:
            assert now >= breaker.till, "it started while the breaker was open"
            assert breaker.probe not in holding, "two probes at once"
            breaker.probe = run

    def _at_most_once(self, call, facts, grant, first_time):
        assert not any(map(self.remembered, self.effects(call, "key"))), "a second call ran under one key"
        assert (call.tool.retry_safe and call.tool not in self.rig.unsafe) or not facts.maybe_happened, (
            "an effect ran twice"
        )
        for other in self.effects(call, "mark") if first_time else ():
            doubted = self.facts[other].doubted and not self.facts[other].replayed and self.remembered(other)
            assert not doubted or other.effect["family"] == call.effect["family"], "it ran in spite of a doubt"
        if facts.idempotency_key is None:
            assert grant["key"] not in self.idempotency_keys
            facts.idempotency_key = grant["key"]
            self.idempotency_keys.add(grant["key"])
        assert grant["key"] == facts.idempotency_key
        facts.maybe_happened += 1

    def began(self, run):
        run.began = True
        for gate in self._rates(run):
            size, window = self.sizes[gate]
            self.starts[gate].extend([self.rig.now] * self._cost(run, gate))
            assert sum(at > self.rig.now - window for at in self.starts[gate]) <= size, "a rate was passed"

    def _rates(self, run):
        return [] if run.reconciling else [gate for gate in run.call.gates if gate[0] in "rw"]

    def _cost(self, run, gate):
        return run.call.cost if gate[0] == "w" else 1

    def stamp(self, run):
        for gate in self._rates(run):
            self.stamps[gate].append((run, self.rig.now))

    def lease_lost(self, run):
        run.leased = False
        self.stamp(run)
        if run.call.effect and not run.reconciling:
            facts = self.facts[run.call]
            facts.safe_at = max(facts.safe_at, run.granted + TIMEOUT + LEASE)

    def reported(self, run, outcome, current, after=None, pause=False):
        """`current`: the attempt still spoke for its call. Returns the statuses that the call may have now."""
        call, facts = run.call, self.facts[run.call]
        if outcome == "overrun":
            run.overran = True
        else:
            self.runs.remove(run)
            self.stamp(run)
        if outcome == "ok":
            facts.values.add(run.attempt.lease)
        if not current:
            return None
        if run.reconciling:
            facts.maybe_happened *= outcome != "not_happened"
            return {"ok"} if outcome == "ok" else None
        facts.attempts -= outcome == "unstarted"
        facts.maybe_happened -= bool(call.effect) and outcome in HARMLESS
        if pause:
            self.pauses[call.tool] = max(self.pauses.get(call.tool, 0), self.rig.now + after)
        self._teach_breaker(run, outcome)
        return self._expected(call, facts, outcome)

    def _expected(self, call, facts, outcome):
        if outcome == "ok":
            return {"ok"}
        if facts.maybe_happened:
            return None if call.tool.retry_safe or call.tool.reconcile else {"outcome_unknown"}
        if outcome in ("retry", "lost") and facts.attempts <= RETRIES and not self.is_late(call):
            return {None, "pending"}
        return {"rejected": {"error"}, "raised": {"error"}, "timeout": {"timeout"}, "overrun": {"timeout"}}.get(outcome)

    def _teach_breaker(self, run, outcome):
        call, breaker = run.call, self.breakers[run.call.tool]
        if not call.tool.breaker or (breaker.till is not None and breaker.probe is not run):
            return
        spent = outcome == "retry" and self.facts[call].attempts > RETRIES and not self.is_late(call)
        if outcome == "ok":
            del self.breakers[call.tool]
        elif spent or outcome in ("raised", "timeout", "overrun"):
            breaker.failures, breaker.probe = breaker.failures + 1, None
            if breaker.failures >= call.tool.breaker[0]:
                breaker.till = self.rig.now + call.tool.breaker[1]

    def _is_final(self, facts):
        return facts.state == "done" and facts.status != "outcome_unknown"

    def observe(self, everything=False):
        """Reads the turns that have not ended, and judges what has changed."""
        changed = []
        for turn in self.rig.turns:
            if not everything and all(self._is_final(self.facts[call]) for call in turn.calls):
                continue
            for call, (record, first, later) in zip(turn.calls, self.rig.read(turn), strict=True):
                facts = self.facts[call]
                assert facts.first in (None, first), "an answer changed"
                facts.first, facts.state, facts.wait = first, record.get("state"), record.get("wait")
                facts.reconciling = "reconciling" in record
                # A call can park and be woken within one script, which only its history shows.
                steps = read_steps(record.get("history", ()))
                facts.parkings = sum(step[1] == "parked" and step[2] in SIZES for step in steps)
                facts.was_unknown |= any(step[1:] == ("result", "outcome_unknown") for step in steps)
                assert first or facts.state not in ("done", "unknown")
                verdict, body = later or first or ({"status": None}, None)
                value = body and body.get("value")
                if (verdict["status"], value) != (facts.status, facts.value):
                    assert facts.status in (None, "pending", "outcome_unknown"), "a final result changed"
                    facts.status, facts.value = verdict["status"], value
                    changed.append((call, verdict))
        # A replay is judged against its original, so originals go first.
        for call, verdict in sorted(changed, key=lambda one: "of" in one[1]):
            self._judge(call, self.facts[call], verdict)

    def _judge(self, call, facts, verdict):
        status, original = verdict["status"], self.rig.calls.get(verdict.get("of"))
        if status == "ok" and original:
            assert verdict["replayed"] and not facts.attempts
            assert original.effect["mark"] == call.effect["mark"] and self.remembered(original)
            assert self.facts[original].value == facts.value
            assert original.effect["key"] in (call.effect["key"], facts.awaited_key) or self.facts[original].doubted
            if verdict.get("why") == "settled" and not facts.was_unknown:
                assert not self.facts[original].replayed, "a settled doubt was replayed twice"
                self.facts[original].replayed = True
        elif status == "ok":
            assert facts.value in facts.values, "ok, with nothing behind it"
            facts.settled = self.rig.now if call.effect else None
        elif status == "outcome_unknown":
            known = self.facts[original or call]
            waiting = verdict.get("why") == "waiting"
            assert known.maybe_happened or waiting, "unknown, though nothing can have happened"
            known.doubted, facts.awaited_key = True, original and original.effect["key"]
        elif status != "pending":
            assert not facts.maybe_happened, f"{status}, though the effect may have happened"
            twins = self.effects(call, "key") if call.effect and status not in ("denied", "key_conflict") else ()
            for twin in twins if not facts.was_unknown and not facts.attempts else ():
                same = twin.effect["arguments"] == call.effect["arguments"]
                assert not (same and self.remembered(twin)), f"{status}, though the same effect may have happened"
        if status == "key_conflict":
            assert original.effect["key"] == call.effect["key"]
            assert original.effect["arguments"] != call.effect["arguments"]
        if status in ("timeout", "cancelled"):
            assert not (call.effect and facts.attempts), f"{status} was said of an effect that had started"
        assert status != "cancelled" or facts.cancelled
        assert status != "pending" or call.turn.pending
        assert verdict.get("why") != "breaker" or self.breakers[call.tool].till is not None

    def waiting(self):
        return [call for call in self.rig.calls.values() if self.facts[call].wait == "limit"]

    def assert_no_room_is_idle(self):
        """Only when no call is on its way to a worker, and every timer has fired."""
        for call in self.waiting():
            paused = self.rig.now < self.pauses.get(call.tool, 0)
            assert paused or any(map(self._is_full, call.gates)), f"{call} waits, though there is room"
        for turn in self.rig.turns:
            facts = [self.facts[call] for call in turn.calls]
            outside = [one for one in facts if one.state is None or one.wait == "turn"]
            inside = {run.call for run in self.holding() if run.call.turn is turn}
            for call, one in zip(turn.calls, facts, strict=True):
                away = (turn.pending or one.retried) and one.state == "awaiting_approval"
                if one.state not in (None, "done", "unknown") and one.wait != "turn" and not away:
                    inside.add(call)
            assert not outside or len(inside) >= turn.width, "max_parallel has room, but a call waits"

    def _is_full(self, gate):
        size, window = self.sizes[gate[:13]]
        users = {run for run in self.holding() if gate in run.call.gates}
        # The ledger may stamp a start a few milliseconds late.
        users |= {run for run, at in self.stamps[gate] if at + window + 11 > self.rig.now}
        # Room is kept for a call that has lost its turn at two gates, and for the first in line however large it is.
        claimed = self.rig.redis.hexists(f"{PREFIX}claims", gate)
        needed = max((call.cost for call in self.waiting() if gate in call.gates), default=1) if gate[0] == "w" else 1
        return sum(self._cost(run, gate) for run in users) + needed * (1 + claimed) > size
