"""The turns that a program has made, which are known by their place, and the effects among their calls."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import to_json

from toolpool.engine.catalogue import Catalogue
from toolpool.engine.history.reader import WholeReader
from toolpool_shared.errors import NotFound
from toolpool_shared.ledger.client import PIECE
from toolpool_shared.ledger.records.reader import Reader
from toolpool_shared.model.records import digest
from toolpool_shared.model.results import Call, Result, Status

UNKNOWN, WAITING, FAILED, HAPPENED = _STANDINGS = "unknown", "waiting", "failed", "happened"
_STANDING = {Status.OK: HAPPENED, Status.OUTCOME_UNKNOWN: UNKNOWN, Status.PENDING: WAITING}
# What the ledger answers in a program's stead.
CUT_SHORT = frozenset({Status.PENDING, Status.OUTCOME_UNKNOWN, Status.CANCELLED, Status.TIMEOUT})


async def salt_for(reader: Reader, salt: str, call_id: str) -> str:
    """A program that an operator has retried takes new steps, or it would only be given its old failure again."""
    with suppress(NotFound):
        turn, index = await reader.find(call_id, "call")
        ((call,),) = await reader.fields(turn, "c", [index])
        salt += str(call.get("retried", ""))
    return salt


def step_id(salt: str, call_id: str, place: int) -> str:
    """It sorts beside its parent, and by its place."""
    return f"{int(call_id[:13], 16) + 1 + place:013x}{digest(salt, call_id, str(place), length=15)}"


async def calls_from(reader: WholeReader, salt: str, call_id: str, place: int, *, old: bool = False) -> list[Call]:
    """The steps of an `old` program may have moved to the history."""
    found, size = list[Call](), 4
    while True:
        ids = [step_id(salt, call_id, one) for one in range(place, place + size)]
        if not (turns := await reader.recall(ids) if old else [turn for turn, _ in await reader.skim(ids)]):
            return found
        for calls in await asyncio.gather(*(reader.describe(one, range(one.size), brief=True) for one in turns)):
            found += calls
        place, size = place + size, min(4 * size, PIECE)


def clipped(text: str, most: int = 500) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


class Effect(NamedTuple):
    standing: str
    line: str
    replayed: bool = False

    @classmethod
    def of(cls, tool: str, arguments: Any, result: Result | None) -> "Effect":
        """`arguments` have what is redacted masked."""
        standing = _STANDING.get(result.status, FAILED) if result else WAITING
        call = f"{tool} {clipped(to_json(arguments).decode(), 200)}"
        if result and standing == FAILED:
            return cls(standing, f"{call} ({result.status}: {clipped(result.text, 200)})")
        if result and result.replayed:
            return cls(standing, f"{call} (earlier, and not again)", replayed=True)
        return cls(standing, call)


def totals(effects: Sequence[Effect]) -> str:
    counts = Counter(effect.standing for effect in effects)
    said = ", ".join(f"{counts[one]} {one}" for one in reversed(_STANDINGS) if counts[one])
    return said and f"Effects: {said}.{' Repeat none but those that failed.' if counts[FAILED] < len(effects) else ''}"


def listed(effects: Sequence[Effect]) -> str:
    lines = []
    for standing in _STANDINGS:
        if some := [f"- {effect.line}" for effect in effects if effect.standing == standing]:
            lines += [f"{standing.capitalize()}:", *some]
    return "\n".join(lines)


async def indirect(reader: Reader, call_id: str, effects: Sequence[Effect]) -> str:
    """A tool that is no effect may call some, as a sub-agent does. The ledger has only their number."""
    with suppress(NotFound):
        turn, index = await reader.find(call_id, "call")
        ((call,),) = await reader.fields(turn, "c", [index])
        if call.get("acted", 0) > sum(effect.standing != FAILED and not effect.replayed for effect in effects):
            return "The tools that it called have made effects of their own, which are not listed."
    return ""


async def _original(reader: Reader, call_id: str) -> str:
    """A program that is sent again waits for the first, which has made the calls."""
    with suppress(NotFound):
        turn, index = await reader.find(call_id, "call")
        ((first, later),) = await reader.fields(turn, "rl", [index])
        return str((later or first or [{}])[0].get("of", call_id))
    return call_id


async def with_effects(result: Result, reader: WholeReader, catalogue: Catalogue) -> Result:
    """A program that waits or was cut short cannot say what it has done, so that is read from its calls."""
    entries = catalogue.versions.get(result.tool, {}).values()
    program = next((entry.contract for entry in entries if entry.contract.runs), None)
    if program is None:
        return result
    reads = {name for name, known in catalogue.versions.items() if not any(one.policy.effect for one in known.values())}
    id = await _original(reader, result.id)
    salt = await salt_for(reader, catalogue.salt, id)
    calls = await calls_from(reader, salt, id, 0, old=await reader.ended_long_ago(id))
    effects = [Effect.of(call.tool, call.arguments, call.result) for call in calls if call.tool not in reads]
    # Its filters run on a worker, and have not seen this.
    filtered = any(name.startswith("filter:") for name in program.policy.guards)
    lines = "" if filtered else clipped(listed(effects), program.max_result // 2)
    return result.model_copy(
        update={
            "text": "\n".join(filter(None, [totals(effects), await indirect(reader, id, effects), lines, result.text]))
        }
    )
