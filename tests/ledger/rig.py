"""The real ledger on a real Redis, with a clock that the test moves and workers that the test plays."""

import asyncio
import itertools
import json
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.ledger.tools import COST, LEASE, SIZES, TOOLS, Tool
from toolpool_shared.connection.replicas import Stake
from toolpool_shared.ledger import attempts as attempting
from toolpool_shared.ledger import effects, queues, scripts, turns
from toolpool_shared.ledger.attempts.fetcher import Fetcher
from toolpool_shared.ledger.client import PIECE, Ledger
from toolpool_shared.ledger.records.reader import Reader
from toolpool_shared.model.context import Caller
from toolpool_shared.model.records import Plan, digest
from toolpool_shared.settings import Settings

SOURCE = Path(scripts.__file__).parent
PREFIX = "toolpool:"
START = 4 * 10**12  # So far ahead that Redis itself expires nothing.
CALM = 1500  # How long a sweep spares leases after nobody has swept for a while.

REAL_CLOCK = "local clock = redis_call('TIME')\n"
TEST_CLOCK = """\
local test_now = tonumber(redis.call('GET', 'clock'))
local clock = { math.floor(test_now / 1000), test_now % 1000 * 1000 }
redis_call = function(...)
  local command, key, life = ...
  if command == 'PEXPIRE' and life > 0 then return redis.call('PEXPIREAT', key, test_now + life, select(4, ...)) end
  if command == 'SET' and select(4, ...) == 'PX' then
    return redis.call('SET', key, life, 'PXAT', test_now + select(5, ...), select(6, ...))
  end
  if command ~= 'PTTL' then return redis.call(...) end
  local at = redis.call('PEXPIRETIME', key)
  return at < 0 and at or at - test_now
end
"""
ADVANCE = """\
redis.call('SET', 'clock', ARGV[1])
for _, key in ipairs(redis.call('KEYS', '*')) do
  local at = redis.call('PEXPIRETIME', key)
  if at > 0 + ARGV[2] and at <= 0 + ARGV[1] then redis.call('DEL', key) end
end
"""


def copy_scripts(folder):
    """The product's scripts, reading the time from a key."""
    shutil.copytree(SOURCE, folder, dirs_exist_ok=True)
    base = folder / "base.lua"
    assert REAL_CLOCK in base.read_text()
    base.write_text(base.read_text().replace(REAL_CLOCK, TEST_CLOCK))


@dataclass(eq=False)
class Turn:
    id: str
    tenant: str
    deadline: int | None
    width: int | None
    pending: bool
    chord: bool = False
    calls: list = field(default_factory=list)


@dataclass(eq=False)
class Call:
    id: str
    turn: Turn = field(repr=False)
    tool: Tool = field(repr=False)
    gates: list = field(repr=False)
    effect: dict | None = field(repr=False)
    cost: int = 1  # at a rate that counts it

    @property
    def index(self):
        return int(self.id.partition("-")[2])


@dataclass(eq=False)
class Attempt:
    call: Call
    token: str
    grant: dict | None = None  # if it came with the fetch

    @property
    def lease(self):
        return f"{self.call.id} {self.token}"


def identify(tool, tenant, turn_name, value, variant, ordinal):
    """An `Effect`. The model also goes by its `key` and its `mark`."""
    arguments, caller = digest(f"{value}.{variant}", length=10), f"{tenant}.{tool.name}."
    family = digest(caller, str(value)) if tool.key == "value" else digest(caller, arguments, turn_name)
    key = digest(family, str(ordinal)) if ordinal and tool.repeatable else family
    effect = {"names": [key], "arguments": arguments, "family": family, "caller": caller, "keyed": tool.key == "value"}
    return effect | {"key": key, "mark": caller + arguments}


class Rig:
    def __init__(self, server):
        settings = Settings(
            url=server.url,
            namespace=PREFIX[:-1],
            lease_seconds=LEASE / 1000,
            socket_timeout_seconds=60,
            trust_redis=True,
        )
        self._server, self.redis = server, server.client
        self._loop = asyncio.new_event_loop()
        self.run = self._loop.run_until_complete
        self.ledger = Ledger(settings, in_worker=True)
        self.reader = Reader(self.ledger)
        self._fetcher = Fetcher(self.ledger, "worker", "m", self._absorb)
        self._send, self.ledger.link.evaluate = self.ledger.link.evaluate, self._send_maybe_twice

    def reset(self):
        self.redis.flushall()
        self.now, self.calls, self.turns = START, {}, []
        self.loses_replies = self.tolerates_damage = False
        self.unsafe, self._second, self._serving = set(), None, True  # tools that a deploy has made not `retry_safe`
        self._numbers = itertools.count(1)
        self.redis.set("clock", self.now)
        self._fetcher._unheard = []
        self._join()
        self.sweep()

    @property
    def revision(self):
        return self.redis.hget(f"{PREFIX}catalogue", "revision")

    def second_worker(self, sizes):
        """Starts a worker that declares these sizes, or stops it."""
        self._second = sizes and json.dumps({"contracts": [], "crews": {}, "sizes": sizes, "remembered": []}).encode()
        self._beat() if sizes else self.run(queues.leave(self.ledger, "second"))

    @contextmanager
    def unserved(self):
        self._serving = False
        self.run(queues.leave(self.ledger, "worker"))
        yield
        self._serving = True
        self._join()

    def restart(self):
        self.redis.save()
        self._server.kill()
        self._server.start()
        self._fetcher.close()

    def _absorb(self, due, notices, ended):
        assert self.tolerates_damage or "ledger_step_failed" not in str(notices)

    def _join(self):
        manifest = {
            "versions": [f"{name}:1" for name in TOOLS],
            "remembered": [],
            "contracts": list(TOOLS),
            "crews": {"crew": [tool.route for tool in TOOLS.values()]},
            "sizes": {limit: [size] for limit, size in SIZES.items()},
        }
        self._manifest = [json.dumps(manifest).encode(), *[b"{}"] * len(TOOLS)]
        self._beat()

    def close(self):
        self._fetcher.close()
        self.run(self.ledger.link.close())
        self._loop.close()

    async def _send_maybe_twice(self, *arguments, **options):
        if self.loses_replies:
            await self._send(*arguments, **options)
        replies = await self._send(*arguments, **options)
        assert self.tolerates_damage or b"ledger_step_failed" not in replies
        return replies

    def _beat(self):
        if self._serving:
            self.run(queues.register(self.ledger, "worker", "m", {}, self._manifest))
        if self._second:
            self.run(queues.register(self.ledger, "second", "n", {}, [self._second]))

    def advance(self, milliseconds, renewing=()):
        self.now += milliseconds
        self.redis.eval(ADVANCE, 0, self.now, START)
        self._beat()
        if renewing:
            self.renew(renewing)

    def sweep_once(self):
        return self.run(self.ledger.change("sweep", {}))[0].get("chords", ())

    def sweep(self):
        """Sweeps until no timer is due."""
        for _ in range(1000):
            for batch in self.sweep_once():
                self.run(turns.send_chord(self.ledger, batch, ["bodies"], batch.encode()))
            if not self.redis.zcount(f"{PREFIX}timers", "-inf", self.now):
                return
        raise AssertionError("a timer is due for ever")

    def outlast_leases(self, renewing=()):
        for wait in (LEASE, CALM, CALM):
            self.advance(wait, renewing)
            self.sweep()

    def submit(
        self,
        wanted,
        *,
        tenant="a",
        name="t",
        deadline=None,
        width=None,
        pending=False,
        extras=None,
        priority="normal",
        chord=False,
        traced=False,
        head_too=None,
    ):
        """`wanted` holds a tool's name, or that with a value and a variant of the other arguments."""
        turn = Turn(f"{next(self._numbers):028x}", tenant, deadline and self.now + deadline, width, pending, chord)
        head = {"format": "plain", "trace": f"00-{digest(turn.id)}-{'1' * 16}-00"} | (
            {"tenant": tenant} if tenant else {}
        )
        head |= head_too or {}
        if traced:
            head["traced"] = True
        plan = Plan(turn.id, head, self.revision, max_parallel=width, pending=pending, priority=priority)
        plan.chord = b"{}" if chord else None
        plan.deadline, plan.secrets, twins = deadline and deadline / 1000, "sealed", {}
        for index, one in enumerate(wanted):
            tool_name, value, variant = (one, 0, 0) if isinstance(one, str) else one
            tool, ordinal = TOOLS[tool_name], twins.get(one, 0)
            twins[one] = ordinal + 1
            effect = tool.key and identify(tool, tenant, name, value, variant, ordinal)
            turn.calls.append(Call(f"{turn.id}-{index}", turn, tool, tool.gates(value), effect, value + 1))
            plan.specs.append({"id": None, "tool": tool.name, "arguments": {}, "contracts": [tool.name]})
            plan.calls.append({"tool": tool.name, "route": tool.route} | (extras[index] if extras else {}))
            if effect:
                plan.calls[-1] |= {"effect": effect | {"open": True}, "noted": "{}"}
        assert self.run(turns.submit(self.ledger, [(plan, self.run(turns.stage(self.ledger, plan)))])) == ["ok"]
        self.calls |= {call.id: call for call in turn.calls}
        self.turns.append(turn)
        return turn

    def standing(self, tool):
        """The rules with which a worker asks for all of a tool's calls at once."""
        ask = {"terms": 1, "contracts": f'"contracts":["{tool.name}"]', "gates": tool.gates(0)}
        ask["waits"] = tool.max_wait and dict.fromkeys(ask["gates"], tool.max_wait)
        ask = {name: value for name, value in ask.items() if value}
        return self._rules([]) | {"terms": [self._terms(tool)], "asks": {tool.route: ask}}

    def follow(self, leader, token):
        rules = self.standing(leader.call.tool)
        found = self.run(attempting.follow(self.ledger, leader.call.id, leader.token, token, rules))
        return found and Attempt(self.calls[found.call_id], token, found.grant)

    def lose_last_fetch(self, attempts):
        self._fetcher._unheard = [attempts[0].token]

    def fetch(self, room=PIECE, standing=None, waited=False):
        """`standing` names a tool whose calls may be admitted at once."""
        self._fetcher.standing = standing and self.standing(TOOLS[standing])
        self._fetcher._heard = self.now - 100 * waited
        self.redis.rpush(f"{PREFIX}bell:worker", 1)
        self._fetcher.most = room  # A real worker takes less, and asks again.
        taken = self._fetcher.fetch(room, [("crew", room, 1, "loop")], 1)
        assert len(taken) <= room
        # Redis picks routes at random. Within one, the queue's order is kept.
        taken.sort(key=lambda one: one[0].route)
        return [Attempt(self.calls[delivery.call_id], delivery.token, delivery.grant) for delivery, _ in taken]

    def admit(self, attempts, *, refuse=False, revision=None, asks_too=None, terms_too=None):
        asks = []
        for number, attempt in enumerate(attempts, 1):
            call, tool = attempt.call, attempt.call.tool
            ask = {"id": call.id, "token": attempt.token, "terms": number} | (asks_too or {})
            waits = tool.max_wait and dict.fromkeys(call.gates, tool.max_wait)
            extras = {"effect": call.effect, "approval": tool.approval, "gates": call.gates, "waits": waits}
            extras["costs"] = COST in call.gates and {COST: call.cost * 1000}
            extras = {"refusal": "denied", "body": 3} if refuse else extras
            asks.append(ask | {name: value for name, value in extras.items() if value})
        blobs = [b'{"text":"A guard said no."}']
        rules = self._rules(attempts, revision)
        rules["terms"] = [terms | (terms_too or {}) for terms in rules["terms"]]
        return self.run(attempting.admit(self.ledger, asks, rules, blobs, Stake.EFFECT))[0]

    def _terms(self, tool):
        terms = tool.policy()
        if tool in self.unsafe:
            terms.get("effect", {}).pop("retry_safe", None)
        return terms

    def _rules(self, attempts, revision=None):
        return {
            "revision": revision or self.revision,
            "worker": "worker",
            "terms": [self._terms(attempt.call.tool) for attempt in attempts],
            "sizes": {limit: [size] for limit, size in SIZES.items()},
            "names": {limit: limit for limit in SIZES},
        }

    def start(self):
        """Fetches and admits one batch. Returns the attempts that may run."""
        attempts = self.fetch()
        grants = self.admit(attempts) if attempts else []
        return [attempt for attempt, grant in zip(attempts, grants, strict=True) if grant]

    def report(self, attempts, outcome, value=None, **fields):
        """An attempt returns its own lease, unless given a value."""
        reports = [
            {"id": attempt.call.id, "token": attempt.token, "outcome": outcome, "body": position, "number": 1, **fields}
            for position, attempt in enumerate(attempts, 3)
        ]
        bodies = [json.dumps({"value": value or attempt.lease}).encode() for attempt in attempts]
        return self.run(attempting.finish(self.ledger, reports, bodies))

    def renew(self, attempts):
        return self.run(attempting.renew(self.ledger, [attempt.lease for attempt in attempts]))

    def cancel(self, target, gently=False):
        self.run(turns.cancel(self.ledger, [target.id], gently=gently))

    def retry(self, call, secrets=None):
        return self.run(turns.retry(self.ledger, call.id, call.tool.route, secrets, "op")).get("error")

    def decide(self, call, approve):
        ann = Caller(user="ann", roles=["finance"])
        return self.run(turns.decide(self.ledger, call.id, by="ann", approve=approve, reason=None, decider=ann)).get(
            "error"
        )

    def resolve(self, call, happened):
        body = json.dumps({"value": f"resolved {call.id}"}).encode()
        return self.run(effects.resolve(self.ledger, call.id, by="ann", happened=happened, body=body)).get("error")

    def read(self, turn):
        """Per call: its record, its answer, and what was learned later."""
        return self.run(self.reader.fields(turn, "crl", range(len(turn.calls))))

    def statuses(self, turn):
        return [first and (later or first)[0]["status"] for _, first, later in self.read(turn)]

    def leases(self):
        return set(self.redis.zrange(f"{PREFIX}leases", 0, -1))
