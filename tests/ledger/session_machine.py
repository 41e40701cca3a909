"""Plays callers and three workers against the ledger's rules for sessions, in whatever order."""

import json
import sys
from dataclasses import dataclass, field

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.ledger.leftovers import assert_each_call_was_answered_once, assert_nothing_is_left
from tests.ledger.machine import ANY, SELDOM, pick
from tests.ledger.rig import CALM, PREFIX, Attempt
from tests.ledger.tools import LEASE, TOOLS
from toolpool_shared.ledger import queues, sessions
from toolpool_shared.ledger.attempts.fetcher import Fetcher

MOST, KIND = 2, "pad"
TERMS = {"kind": KIND, "most": MOST, "idle": 60_000}
NAMES = ["read", "query", "charge", "safe", "approved"]
# Per call: its tool, and which of its tenant's sessions it uses.
CALLS = st.lists(st.tuples(st.sampled_from(NAMES), st.integers(0, 2)), min_size=1, max_size=5)
OPTIONS = st.fixed_dictionaries(
    {
        "tenant": st.sampled_from("aab"),
        "deadline": st.sampled_from([None, None, None, 9000]),
        "width": st.sampled_from([None, None, None, 1]),
        "pending": st.booleans(),
    }
)


@dataclass(eq=False)
class Host:
    id: str
    fetcher: Fetcher
    frozen: bool = False
    gone: bool = False  # from the catalogue, which is when its sessions may move
    copies: dict = field(default_factory=dict)  # by session: its opening, and the instance


@dataclass(eq=False)
class Run:
    attempt: Attempt
    host: Host
    instance: str
    overran: bool = False


class SessionMachine(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        rig.reset()
        self.rig, self.runs, self.instances = rig, [], 0
        self.sessions, self.seen, self.homes = {}, {}, {}
        self.hosts = [Host(name, Fetcher(rig.ledger, name, "m", rig._absorb)) for name in ("h1", "h2", "h3")]
        self.beat()

    @initialize(twice=st.booleans(), calls=CALLS, options=OPTIONS)
    def begin_with_a_turn(self, twice, calls, options):
        self.rig.loses_replies = twice
        self.submit(calls, options, then_work=True)

    def awake(self):
        return [host for host in self.hosts if not host.frozen]

    def record(self, call):
        return json.loads(self.rig.redis.hget(f"{PREFIX}turn:{call.turn.id}", f"c{call.index}"))

    def calls_in(self, *states):
        return [call for call in self.rig.calls.values() if self.record(call).get("state") in states]

    def leased(self):
        leases = self.rig.leases()
        return [run for run in self.runs if run.attempt.lease in leases]

    @invariant()
    def no_worker_has_too_many(self):
        assert all(len(host.copies) <= MOST for host in self.hosts)

    # Callers and people

    @precondition(lambda self: len(self.rig.calls) < 40)
    @rule(calls=CALLS, options=OPTIONS, then_work=st.booleans())
    def submit(self, calls, options, then_work):
        names = [f"{options['tenant']}{value}" for _, value in calls]
        wanted = [(tool, value, 0) for tool, value in calls]
        turn = self.rig.submit(wanted, **options, extras=[{"session": name} for name in names])
        self.sessions |= dict(zip(turn.calls, names, strict=True))
        if then_work:
            self.work()

    @rule(which=ANY, whole=SELDOM)
    def cancel(self, which, whole):
        call = pick(self.calls_in("queued", "parked", "running") or list(self.rig.calls.values()), which)
        self.rig.cancel(call.turn if whole else call)

    @rule(deny=SELDOM)
    def decide(self, deny):
        for call in self.calls_in("awaiting_approval"):
            self.rig.decide(call, not deny)

    # Workers

    def publish(self, host, closed=(), kept=()):
        routes = {TOOLS[name].route: f"loop {name}" for name in NAMES}
        return self.rig.run(sessions.host(self.rig.ledger, host.id, routes, [KIND], list(closed), list(kept)))

    def answer_for(self, host):
        for kind, id, opening, still_its in self.publish(host):
            if host.copies.get(id, [None])[0] != opening:
                self.publish(host, [{"kind": kind, "id": id, "opening": opening}])
            elif still_its:
                self.publish(host, kept=[(kind, id, opening)])
            else:
                self.close(host, id)

    def close(self, host, id):
        if id in host.copies and not any(
            self.sessions[run.attempt.call] == id for run in self.runs if run.host is host
        ):
            opening, instance = host.copies.pop(id)
            if self.homes.get(id) == (host, opening):
                del self.homes[id]
            self.publish(host, [{"kind": KIND, "id": id, "opening": opening, "idled": instance}])

    def beat(self):
        for host in self.awake():
            self.rig.run(queues.register(self.rig.ledger, host.id, "m", {}, []))
            self.answer_for(host)

    def serve(self, host):
        self.rig.redis.rpush(f"{PREFIX}bell:{host.id}", 1)
        taken = host.fetcher.fetch(50, [("crew", 2, 2, "shared"), (f"{host.id}@loop", 50, 50, "own")], 1)
        attempts = [Attempt(self.rig.calls[one.call_id], one.token) for one, _ in taken]
        for attempt in attempts:
            session = {"session": self.sessions[attempt.call]}
            (grant,) = self.rig.admit([attempt], asks_too=session, terms_too={"session": TERMS})
            if grant:
                self.start(host, attempt, grant["session"])
        return attempts

    def start(self, host, attempt, grant):
        call, id = attempt.call, self.sessions[attempt.call]
        assert grant["id"] == id
        others = [run.attempt.call for run in self.leased() if self.sessions[run.attempt.call] == id]
        assert set(others) <= {call}, "two calls in one session at once"
        self.assert_nobody_was_passed(call)
        home = self.homes.get(id)
        assert home in (None, (host, grant["opening"])) or home[0].gone, "a session left a healthy worker"
        assert grant.get("seen") == self.seen.get(id) or (id not in self.seen and grant["seen"] == "lost")
        if host.copies.get(id, [None])[0] != grant["opening"]:
            self.instances += 1
            host.copies[id] = grant["opening"], f"i{self.instances}"
        self.homes[id] = host, grant["opening"]
        self.runs.append(Run(attempt, host, host.copies[id][1]))

    def assert_nobody_was_passed(self, call):
        """Only a call that waits for its turn's window or for a key, or that has an answer, may be overtaken."""
        for earlier in self.sessions:
            if earlier is call:
                return
            record = self.record(earlier)
            stepped_out = earlier.turn.width or any(line.endswith(" parked key") for line in record.get("history", ()))
            if self.sessions[earlier] == self.sessions[call] and not stepped_out:
                assert record.get("answer"), "a session's calls ran out of order"

    @rule(which=ANY)
    def one_worker_fetches(self, which):
        self.serve(pick(self.awake(), which))

    @rule()
    def work(self):
        while [attempt for host in self.awake() for attempt in self.serve(host)]:
            pass

    def reporting(self):
        return [run for run in self.runs if not run.host.frozen]

    @precondition(reporting)
    @rule(which=ANY, outcome=st.sampled_from(["ok", "ok", "ok", "overrun", "retry", "raised", "unstarted"]))
    def finish(self, which, outcome):
        run = pick(self.reporting(), which)
        call, record = run.attempt.call, self.record(run.attempt.call)
        if run.overran and outcome in ("overrun", "unstarted"):
            outcome = "timeout"
        worded = {"instance": run.instance} if outcome == "ok" else {}
        current = record["state"] == "running" and record["token"] == run.attempt.token
        if worded and current and record.get("answer") != "outcome_unknown":
            self.seen[self.sessions[call]] = run.instance
        self.rig.report([run.attempt], outcome, **worded)
        run.overran = True
        if outcome != "overrun":
            self.runs.remove(run)
        self.work()

    @rule(which=ANY, session=ANY)
    def session_idles(self, which, session):
        if (host := pick(self.awake(), which)).copies:
            self.close(host, pick(list(host.copies), session))

    # Faults and the clock

    @rule(milliseconds=st.sampled_from([100, 1000, 1000, LEASE, 5000]))
    def time_passes(self, milliseconds):
        self.rig.advance(milliseconds, [run.attempt for run in self.reporting()])
        self.beat()
        self.rig.sweep()
        for host in self.hosts:
            host.gone |= self.rig.redis.zscore(f"{PREFIX}workers", host.id) is None

    @precondition(lambda self: len(self.awake()) > 1)
    @rule(which=ANY, long=st.booleans())
    def worker_freezes(self, which, long):
        pick(self.awake(), which).frozen = True
        for wait in (LEASE, CALM) if long else ():
            self.time_passes(wait)

    @rule()
    def workers_thaw(self):
        for host in self.hosts:
            host.frozen = False
        self.beat()

    def drain(self):
        self.workers_thaw()
        for _ in range(200):
            self.work()
            while self.runs:
                self.finish(0, "ok")
            self.decide(deny=False)
            for call in self.calls_in("unknown"):
                self.rig.resolve(call, happened=True)
            if len(self.calls_in("done")) == len(self.rig.calls):
                break
            self.time_passes(CALM)
        assert len(self.calls_in("done")) == len(self.rig.calls), "a call is stuck"
        assert_each_call_was_answered_once(self.rig)
        for host in self.hosts:
            for id in list(host.copies):
                self.close(host, id)
        self.time_passes(31_000)
        assert self.rig.redis.keys(f"{PREFIX}hosted:*") == [], "a closed session still counts"
        assert_nothing_is_left(self.rig)

    def teardown(self):
        try:
            if sys.exception() is None:
                self.drain()
        finally:
            for host in self.hosts:
                host.fetcher.close()
