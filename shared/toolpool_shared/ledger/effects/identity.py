"""The hashes by which the ledger knows an effect. They are stored data, and never change.

A call is known as it was `sent`, which outlasts a change of default, and as the tool sees it, `typed`. The `first` hash
leaves out what equals a default, and is the only one that some stored keys have. Mostly the three are one.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import to_json

from toolpool_shared.arguments import Checker, canonical
from toolpool_shared.ledger.hashing import field_of
from toolpool_shared.model.context import Caller
from toolpool_shared.model.contract import CALLER_FIELDS, Policy
from toolpool_shared.model.records import Effect, Head, digest

_RANDOM_ID = re.compile(r"(?:(?:call|toolu|tooluse|fc|chatcmpl-tool)[_-])?([A-Za-z0-9_-]{16,})")
_RANDOM_RESPONSE_ID = re.compile(r"(?:(?:chatcmpl|cmpl|resp|msg|gen|lc_run|run)[_-]+)?([\w+/=.:-]{16,})", re.ASCII)
_WORDS_AND_COUNTER = re.compile(r"(?:[a-z]*(?:[A-Z][a-z]{2,})*|[A-Z]*)0*\d{0,6}")
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
SHORT = 10  # digits of a hash of arguments, which is compared only among calls that share a name
TURN = 5  # digits of the name by which a turn knows a call, likewise

Scope = tuple[str, str]


def who_is(caller: Caller, salt: str) -> str | None:
    """What stands in for the user of a caller that has none, but has data or secrets."""
    if caller.user is not None or not (caller.secrets or caller.data):
        return None
    known = sorted(caller.data.items(), key=str), sorted(caller.secrets.items(), key=str)
    return digest(salt, to_json(known, inf_nan_mode="strings"), length=24)


@lru_cache(maxsize=4096)
def caller_hash(tool: str, tenant: str | None, user: str | None, who: str | None) -> str:
    return digest(tenant, tool, user, who, length=16)


def _is_random(id: object, pattern: re.Pattern[str], tool: str) -> bool:
    """Counters are long too, when they are padded or hold words."""
    match = pattern.fullmatch(id) if isinstance(id, str) else None
    if not match or len(set(core := match[1])) < 8 or (len(tool) > 3 and tool in core):
        return False
    spoken = all(map(_WORDS_AND_COUNTER.fullmatch, re.split("[_.:-]", core))) and not _UNSPEAKABLE.search(core)
    return not spoken or bool(_UUID.fullmatch(core))


def scope_of(head: Head, batch_id: str, tool: str, call_id: object, response_id: str | None = None) -> Scope:
    """What makes this call the same as an earlier one: its turn, an id, or only being this submission."""
    if "turn" in head:
        return "turn", head["turn"]
    if _is_random(call_id, _RANDOM_ID, tool):
        return "id", str(call_id)
    return (
        ("response", str(response_id))
        if _is_random(response_id, _RANDOM_RESPONSE_ID, tool)
        else ("submission", batch_id)
    )


class Spelled(NamedTuple):
    """Hashes of a call's arguments, and of the fields that `key=` names."""

    sent: str
    typed: str
    first: str
    fields: tuple[str, ...]


def _of_fields(
    tool: str, key: Sequence[str], checker: Checker, head: Head, values: dict[str, Any], read: Callable[..., bytes]
) -> str:
    found = (field_of(name, checker, {}, head) if name in CALLER_FIELDS else read(values, name) for name in key)
    return digest(head.get("tenant"), tool, "fields", *found)


def former_names(
    tool: str, keys: Sequence[tuple[str, ...]], checker: Checker, arguments: dict[str, Any], head: Head
) -> list[str]:
    """The first name that this call would have had under each of these earlier values of `key=`."""
    typed = checker.as_meant(arguments)
    usable = (key for key in keys if all(name in CALLER_FIELDS or checker.declares(name) for name in key))
    return [_of_fields(tool, key, checker, head, typed, checker.canonical_field) for key in usable]


def spell(tool: str, policy: Policy, checker: Checker, arguments: dict[str, Any], head: Head) -> Spelled:
    first = digest(checker.canonical(arguments))
    if checker.has_one_spelling:
        fields = policy.key and (_of_fields(tool, policy.key, checker, head, arguments, checker.canonical_field),)
        return Spelled(first, first, first, fields)
    sent, typed = checker.respelled(arguments), checker.meaning(arguments)
    ways = (typed, checker.canonical_field), (sent, checker.sent_field), (arguments, checker.canonical_field)
    fields = tuple(_of_fields(tool, policy.key, checker, head, *way) for way in ways) if policy.key else ()
    return Spelled(digest(canonical.encode(sent)), digest(canonical.encode(typed)), first, fields)


def identify(tool: str, spelled: Spelled, head: Head, who: str | None, scope: Scope, ordinal: int = 0) -> Effect:
    """A call with `key=` is also known by its turn, so that a deploy which adds or changes `key=` repeats nothing."""
    tenant, user, (sent, typed, first, fields) = head.get("tenant"), head.get("user"), spelled
    hashes = () if fields and scope[0] == "submission" else dict.fromkeys((sent, typed, first))
    scoped = [digest(digest(tenant, tool, user, hash), *scope) for hash in hashes]
    names = [digest(name, str(ordinal)) for name in scoped] if ordinal else scoped
    effect: Effect = {
        "names": [*dict.fromkeys(fields), *names] if fields else names,
        "arguments": sent[:SHORT] if sent == typed else f"{sent[:SHORT]} {typed[:SHORT]}",
        "caller": caller_hash(tool, tenant, user, who),
    }
    if first not in (sent, typed):
        effect["first"] = f"~{first[:SHORT]}"
    if fields:
        effect["keyed"] = True
        if scoped:
            effect["turn"] = names[0][:TURN]
    elif ordinal:
        effect["family"] = scoped[0]
    return effect


def under_key(effect: Effect, keyed: Callable[[str], str]) -> Effect:
    """The same effect, with hashes from which nobody without the key can find its arguments."""
    hidden = effect.copy()
    hidden["names"] = list(map(keyed, effect["names"]))
    hidden["arguments"] = " ".join(map(keyed, effect["arguments"].split()))
    hidden.pop("first", None)
    if "family" in effect:
        hidden["family"] = keyed(effect["family"])
    if "turn" in effect:
        hidden["turn"] = keyed(effect["turn"])
    if "former" in effect:
        hidden["former"] = list(map(keyed, effect["former"]))
    return hidden
