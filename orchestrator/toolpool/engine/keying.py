"""Gives a turn's effects what the ledger knows them by."""

import asyncio
import time
from typing import TYPE_CHECKING

from toolpool.engine.catalogue import Entry
from toolpool.formats import RawCall
from toolpool_shared.errors import UsageError
from toolpool_shared.ledger import effects
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.effects.identity import TURN, Scope, former_names, identify, scope_of, spell, who_is
from toolpool_shared.model.context import Caller
from toolpool_shared.model.records import Effect, Plan, Spec, digest

if TYPE_CHECKING:
    from toolpool.engine.planning import Request

_UNKNOWABLE = (
    "{tool} is an effect, and this call to it could not be recognised if it were sent again: neither it nor its "
    "response has a random id. Nothing was run. Pass turn= (to converse, conversation=), or give the tool key=."
)
_NAMELESS_PARENT = (
    "{tool} is an effect, and the call that asks for it could not be recognised if it were sent again: neither that "
    "call nor its response has a random id. {tool} was not run. Pass turn= with the model's response (to converse, "
    "conversation=), or give {tool} key=."
)


async def who(ledger: Ledger, caller: Caller, salt: str) -> str | None:
    """What tells callers with no user apart."""
    plain = who_is(caller, salt)
    if not (plain and caller.secrets):
        return plain
    await ledger.hashing.load()
    return ledger.hashing.keyed(plain)


def call_name(spec: Spec, entry: Entry) -> str:
    """By which a `Request.scope` tells equal calls from others."""
    return f"{spec['tool']} {digest(entry.checker.canonical(spec['arguments']))}"


class NamedRun:
    """The turns of a file that is run under a name. The name is remembered for good, though the keys are not."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._occurrences: dict[str, dict[int, int]] = {}
        self._ends: dict[str, asyncio.Task[float | None]] = {}

    def scope(self, number: int, call: str) -> Scope:
        """The run's nth turn with this very call. Unlike a line number, that survives edits elsewhere in the file."""
        turns = self._occurrences.setdefault(call, {})
        return "job", f"{turns.setdefault(number, len(turns))}/{self._name}"

    async def require_keys(self, ledger: Ledger, caller: Caller, tool: str, ttl: float | None, takes: float) -> None:
        """Refuses a run that may come after the keys of an earlier one. Its turn `takes` up to that many seconds."""

        async def end() -> float | None:
            left = await effects.remember(ledger, effects.run_key(self._name, caller.tenant, caller.user, tool), ttl)
            return None if left is None else time.monotonic() + left

        if tool not in self._ends:
            self._ends[tool] = asyncio.create_task(end())
        if (ends := await self._ends[tool]) and ends - min(takes, (ttl or takes) / 10) < time.monotonic():
            raise UsageError(
                f"A run named {self._name!r} has called {tool} before, and its keys have expired, so its effects "
                "would be repeated. If this is new work, give it a new name."
            )


class Keying:
    """For one turn: `begin`, then `add` each effect in order, then `finish`."""

    def __init__(self, ledger: Ledger, plan: Plan, request: "Request", salt: str) -> None:
        self._ledger = ledger
        self._plan = plan
        self._request = request
        self._salt = salt
        self._plain_who = who_is(request.caller, salt)
        # By tool and arguments: the scope of the first such call, and the ordinal of the last.
        self._twins: dict[tuple[str, str], tuple[Scope, int]] = {}
        self._last: tuple[str, str] | None = None
        self._entries: list[Entry] = []
        self.effects: list[Effect] = []

    async def begin(self) -> None:
        if self._plain_who:
            self._plan.head["who"] = await who(self._ledger, self._request.caller, self._salt) or ""

    def add(self, call: RawCall, spec: Spec, entry: Entry) -> None:
        tool, policy, plan, request = spec["tool"], entry.policy, self._plan, self._request
        spelled = spell(tool, policy, entry.checker, spec["arguments"], plan.head)
        own = scope_of(plan.head, plan.id, tool, spec["id"], call.response_id)
        if own[0] == "submission" and call.from_model and not policy.key:
            raise UsageError(_UNKNOWABLE.format(tool=tool))
        if request.nameless and not policy.key:
            raise UsageError(_NAMELESS_PARENT.format(tool=tool))
        if (twin := (tool, spelled.typed)) in self._twins:
            scope, ordinal = self._twins[twin]
            # On, off, on: in an ordered turn, a repeat with another effect between is meant.
            ordinal += policy.repeatable or (plan.max_parallel == 1 and self._last != twin and not policy.key)
        else:
            scope, ordinal = request.scope(f"{tool} {spelled.first}") if request.scope else own, 0
        self._twins[twin], self._last = (scope, ordinal), twin
        if ordinal or scope != own or scope[0] == "response":
            spec["scope"] = (*scope, ordinal)
        effect = identify(tool, spelled, plan.head, self._plain_who, scope, ordinal)
        if entry.former_keys and scope[0] != "submission":
            effect["former"] = former_names(tool, entry.former_keys, entry.checker, spec["arguments"], plan.head)
            effect.setdefault("turn", effect["names"][0][:TURN])
        if (also := request.framework_scope) and also != scope:
            more = identify(tool, spelled, plan.head, self._plain_who, also, ordinal)["names"]
            effect["names"] = list(dict.fromkeys((*effect["names"], *more)))
        if not policy.guards:
            effect["open"] = True
        spec["effect"] = True
        self.effects.append(effect)
        self._entries.append(entry)

    async def finish(self) -> None:
        if not self.effects:
            return
        if run := self._request.run:
            for tool, ttl in {entry.contract.name: entry.policy.key_ttl for entry in self._entries}.items():
                await run.require_keys(self._ledger, self._request.caller, tool, ttl, self._plan.deadline or 0)
        tools = [entry.contract.name for entry in self._entries]
        await effects.protect(
            self._ledger, list(zip(tools, self.effects, strict=True)), self._plan.head, self._plain_who
        )
