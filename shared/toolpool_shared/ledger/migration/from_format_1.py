"""Brings a namespace from format 1 to format 2, in place.

Each step replaces an old record at once, so a migration that is killed goes on with those that are left. What is truth
is carried over. Queues, lines and the index are rebuilt: each call that waited in one gets a timer that is due.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from secrets import token_hex
from typing import Any

from pydantic_core import from_json, to_json

from toolpool_shared.connection.commands import Command
from toolpool_shared.connection.link import Link
from toolpool_shared.ledger.effects import run_key
from toolpool_shared.ledger.effects.identity import SHORT, caller_hash
from toolpool_shared.ledger.hashing import Hashing
from toolpool_shared.ledger.scripts import script
from toolpool_shared.model.masking import mask_call
from toolpool_shared.model.records import FORMAT_VERSION, digest
from toolpool_shared.sealing import Seal
from toolpool_shared.telemetry.logs import log

_REBUILT = re.compile(
    r"(queue|tracks|rota|ready|sent|line|gate|waiters|doubters|doubt|reserved):.*|index:(terms|open|closed)"
    r"|routes:active|successors|sizes|served|lines|claims|keys:large|turns:(closed|read)|hosts|spans"
)
_GONE = ("contract", "heir", "follower", "promoted", "line", "passed", "woken", "waits", "spellings", "doubted")
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError)  # The ledger sets such a record aside when it meets it.
_ANSWERED = 10**15

Record = dict[str, Any]


class _Overtaken(Exception):
    """Another process is migrating."""


def _arguments(stored: Record) -> str:
    """With no others, the one hash may be the first, which leaves defaults out."""
    first = stored["arguments"][:SHORT]
    return " ".join(hash[:SHORT] for hash in stored.get("meant", ())) or f"{first} ~{first}"


def _caller(tool: str, head: Record, who: object) -> str:
    anonymous = who if isinstance(who, str) and len(who) == 24 else None
    return caller_hash(tool, head.get("tenant"), head.get("user"), anonymous)


class Migration:
    def __init__(self, link: Link, seal: Seal) -> None:
        self._link = link
        self._seal = seal
        self._hashing = Hashing(link, seal)
        self._token = token_hex(8)
        self._steps = count()
        self._now = 0
        self._ttls: dict[str, float | None] = {}  # by contract

    async def run(self) -> bool:
        """Returns False if another process is at it."""
        try:
            await self._write([])
            log.warning("migration_started", format=FORMAT_VERSION)
            seconds, _ = await self._read("TIME")
            self._now = int(seconds) * 1000
            # In this order, since each step reads what the later ones replace.
            await self._each("turn:", self._turn)
            await self._each("same:", self._alias)
            await self._each("key:", self._key)
            await self._each("", self._other)
            await self._finish()
        except _Overtaken:
            return False
        log.warning("migration_finished", format=FORMAT_VERSION)
        return True

    def _name(self, key: str) -> str:
        return self._link.prefix + key

    async def _read(self, verb: str, *words: Any) -> Any:
        """The first of the words is a key."""
        return (await self._link.send([(verb, *map(self._name, words[:1]), *words[1:])]))[0]

    async def _load(self, key: str, field: str) -> Any:
        return from_json(await self._read("HGET", key, field) or b"null")

    async def _write(self, commands: list[Command]) -> None:
        request = to_json({"token": self._token, "step": next(self._steps), "sizes": list(map(len, commands))})
        words = [word for verb, key, *rest in commands for word in (verb, self._name(key), *rest)]
        if await self._link.evaluate(script("migrate"), [request, *words]) != b"true":
            raise _Overtaken

    async def _each(self, kind: str, step: Callable[[str], Awaitable[list[Command]]]) -> None:
        async def migrate(name: str) -> list[Command]:
            try:
                return await step(name)
            except _DAMAGE as error:
                log.error("record_not_migrated", key=kind + name, error=repr(error))
                return []

        cursor, start = b"0", self._name(kind)
        while True:
            ((cursor, keys),) = await self._link.send([("SCAN", cursor, "MATCH", f"{start}*", "COUNT", 200)])
            steps = await asyncio.gather(*(migrate(name.decode().removeprefix(start)) for name in set(keys)))
            await self._write([command for commands in steps for command in commands])
            if cursor == b"0":
                return

    async def _turn(self, batch: str) -> list[Command]:
        key = f"turn:{batch}"
        meta, head, secrets = (
            one and from_json(one) for one in await self._read("HMGET", key, "meta", "head", "secrets")
        )
        if not meta or meta["version"] != 1:
            return []
        meta |= {"version": FORMAT_VERSION, "party": meta.get("party", meta["tenant"])}
        # Where the first release has not noted it, nobody knows, and a retry has to be given them.
        if not meta.pop("had_secrets", bool(secrets) or meta["undone"] == meta.get("resting", 0)):
            meta.pop("secrets", None)
        else:
            meta["had_secrets"] = True
        commands: list[Command] = [("SADD", "index:unfiled", batch)]
        if secrets and self._seal:
            commands.append(("HSET", key, "secrets", to_json(self._seal.close(secrets))))
        if meta["undone"] and "user" not in head and (secrets or "data" in head):
            commands.append(("HSET", key, "head", to_json(head | {"who": digest(batch, length=24)})))
        for first in range(0, meta["size"], 100):
            indexes = range(first, min(first + 100, meta["size"]))
            stored = await self._read("HMGET", key, *(f"{kind}{index}" for index in indexes for kind in "cs"))
            for index, call, spec in zip(indexes, stored[::2], stored[1::2], strict=True):
                with suppress(*_DAMAGE):
                    call = from_json(call)
                    if "history" in call:
                        call["history"] = [" ".join(map(str, line)) for line in call["history"]]
                        commands.append(("HSET", key, f"c{index}", to_json(call)))
                    commands += await self._call(batch, index, call, from_json(spec), meta, head)
        return [*commands, ("HSET", key, "meta", to_json(meta))]

    async def _call(self, batch: str, index: int, call: Record, spec: Any, meta: Record, head: Record) -> list[Command]:
        id, key, commands = f"{batch}-{index}", f"turn:{batch}", list[Command]()
        if "redact" in spec and self._seal:
            names = [f"{kind}{index}" for kind in "rlx"]
            fields = {name: one for name, one in zip(names, await self._read("HMGET", key, *names), strict=True) if one}
            mask_call(fields, index, {**spec}, spec["redact"], self._seal)
            commands += (("HSET", key, name, stored) for name, stored in fields.items())
            commands += (("HSET", "tools", f"redacted {spec['tool']} {name}", 1) for name in spec["redact"])
            if "shown" in call:
                await self._hashing.load()
                call["shown"] = self._hashing.keyed(call["shown"])
        if spec.get("scope", [""])[0] == "job" and (ttl := await self._ttl_of(spec["contracts"][0])):
            run = run_key(spec["scope"][1].partition("/")[2], head.get("tenant"), head.get("user"), spec["tool"])
            commands.append(("HSETNX", "runs", run, meta["at"] + round(ttl * 1000)))
        if call.get("owner"):
            meta["keys"] = True
        if call.get("state") == "done" and call.get("answer") == "ok":  # Any other may be retried.
            return commands
        if effect := call.get("effect") or spec.get("effect"):
            commands += await self._effect(id, call, effect, spec["tool"], head, meta["keep"])
        if "spellings" in call:  # It waits to hear how another call's doubt ends.
            call["awaits"] = (await self._load(key, f"l{index}") or await self._load(key, f"r{index}"))[0]["of"]
            commands += ("ZADD", f"twins:{call['awaits']}", _ANSWERED, id), ("ZADD", "timers", 0, f"t{call['awaits']}")
        if call.get("state") == "running":  # Its lease has run out, and the sweep takes it from there.
            for gate in call.get("held", ()):
                amount = call.get("costs", {}).get(gate, 1000)
                commands += ("HINCRBY", "held", gate, amount), ("HINCRBY", "counts", f"held|{gate[:13]}", 1)
        elif call.get("state") == "queued" or call.get("wait") in ("limit", "key"):
            call.pop("held", None)
            call |= {"state": "parked", "wait": "retry", "timer": True}
            commands.append(("ZADD", "timers", meta["sequence"] + index, f"c{id}"))
        kept = {name: value for name, value in call.items() if name not in _GONE}
        return [*commands, ("HSET", key, f"c{index}", to_json(kept))]

    async def _ttl_of(self, contract: str) -> float | None:
        if contract not in self._ttls:
            stored = await self._read("GET", f"contract:{contract}")
            self._ttls[contract] = from_json(stored)["policy"]["key_ttl"] if stored else 86_400
        return self._ttls[contract]

    async def _effect(self, id: str, call: Record, old: Record, tool: str, head: Record, keep: int) -> list[Command]:
        names = list(dict.fromkeys((old["key"], *old.get("also", ()))))
        if "timeout" in old:
            call["terms"] = {name: old[name] for name in ("timeout", "ttl", "retry_safe", "reconcile") if name in old}
            call["terms"]["keeps_result"] = call["screened"] = True
        effect: Record = {"names": names, "arguments": _arguments(old), "caller": _caller(tool, head, old.get("who"))}
        effect |= {"family": old["family"], "keyed": not old.get("apart"), "open": old.get("open", False)}
        call["effect"] = effect
        call.setdefault("noted", "")
        if call.get("state") == "done":
            return []
        if not call.get("owner"):
            return [("SET", f"wanted:{name}", id, "PX", keep, "NX") for name in names]
        call["idempotency_key"] = old["idempotency_key"]
        # Another call's key may lie under one of its spellings.
        effect["names"] = names[:1] + [name for name in names[1:] if not await self._read("EXISTS", f"key:{name}")]
        if not (await self._load(f"key:{old['key']}", "meta") or {}).get("marks"):
            return []
        call["marks"] = {effect["caller"] + hash: old["family"] for hash in effect["arguments"].split()}
        return [("ZADD", "doubts", 0, f"{mark} 0 {family} {id}") for mark, family in call["marks"].items()]

    async def _entry(self, name: str, under: str) -> tuple[Record, int, list[Command]]:
        """An old key, the milliseconds that it has left, and what writes it under that name."""
        key, left = await self._load(f"key:{name}", "meta"), await self._read("PTTL", f"key:{name}")
        if not key:
            return {}, 0, []
        state = "h" if key["state"] != "done" else "f" if key.get("why") == "failed" else "d"
        text = f"{state}{self._now + 1000 + left if left >= 0 else ''} {key['owner']} {_arguments(key)}"
        return key, left, [("HSET", f"keys:{under[:2]}", under[2:], text)]

    async def _alias(self, name: str) -> list[Command]:
        target = await self._read("GET", f"same:{name}")
        return [*(await self._entry(target.decode(), name))[2], ("DEL", f"same:{name}")] if target else []

    async def _key(self, name: str) -> list[Command]:
        key, left, commands = await self._entry(name, name)
        if key.get("state") == "done" and "borrower" not in key:
            verdict = {"status": "error" if key.get("why") == "failed" else "ok"} | (
                {"why": key["why"]} if "why" in key else {}
            )
            body, result = await self._read("HGET", f"key:{name}", "body"), f"result:{key['owner']}"
            commands.append(
                ("SET", result, b"[%b,%b]" % (to_json(verdict), body), *(("PX", left + 1) if left >= 0 else ()))
            )
            if len(body) > 4096 and left >= 0:
                commands.append(("ZADD", "results", self._now + left, self._name(result)))
        if key.get("state") == "done" and key.get("marks"):
            commands += await self._settled_doubt(name, key, left)
        return [*commands, ("UNLINK", f"key:{name}")]

    async def _settled_doubt(self, name: str, key: Record, left: int) -> list[Command]:
        """One retry is still to be told of it, for as long as its turn is kept."""
        batch, _, index = key["owner"].partition("-")
        head, call = await self._load(f"turn:{batch}", "head"), await self._load(f"turn:{batch}", f"c{index}")
        ends = self._now + min(
            life for life in (left, await self._read("PTTL", f"turn:{batch}"), 86_400_000) if life >= 0
        )
        callers = {_caller(call["tool"], head, who) for who in key["marks"].values()} if call else ()
        marks = [
            f"{caller}{hash} 1 {key.get('family', name)} {name}"
            for caller in callers
            for hash in _arguments(key).split()
        ]
        return [one for mark in marks for one in (("ZADD", "doubts", 0, mark), ("ZADD", "timers", ends, f"m{mark}"))]

    async def _other(self, key: str) -> list[Command]:
        kind, _, name = key.partition(":")
        if _REBUILT.fullmatch(key):
            return [("UNLINK", key)]
        if kind in ("starts", "spent"):
            return await self._starts(key, name, priced=kind == "spent")
        if kind == "pause":
            pause = (await self._load("pauses", name) or {}) | {"till": int(float(await self._read("GET", key) or 0))}
            return [("HSET", "pauses", name, to_json(pause)), ("DEL", key)]
        if key in ("versions", "splits", "latest"):
            flat, word = await self._read("HGETALL", key), key.removesuffix("s").encode()
            moved = [
                ("HSET", "tools", word + b" " + field, value)
                for field, value in zip(flat[::2], flat[1::2], strict=True)
            ]
            return [*moved, ("DEL", key)]
        if key == "strays":  # Their slots have gone with the rest.
            flat = await self._read("HGETALL", key)
            return [
                ("HSET", key, attempt, to_json({"reconciling": from_json(stray).get("reconciling", False)}))
                for attempt, stray in zip(flat[::2], flat[1::2], strict=True)
            ]
        if key == "sessions:lines":
            return [*(("ZADD", "timers", 0, b"s" + id) for id in await self._read("ZRANGE", key, 0, -1)), ("DEL", key)]
        return []

    async def _starts(self, key: str, gate: str, *, priced: bool) -> list[Command]:
        flat, left = await self._read("ZRANGE", key, 0, -1, "WITHSCORES"), await self._read("PTTL", key)
        if not flat or re.match(rb"\d{18} ", flat[0]):
            return []
        commands: list[Command] = [("DEL", key)]
        total = 0
        for member, score in zip(flat[::2], flat[1::2], strict=True):
            at, amount, attempt = member.split(b" ", 2) if priced else (score, b"1000", member)
            commands.append(("ZADD", f"starts:{gate}", at, b"%018d %b %b" % (total, amount, attempt)))
            total += int(amount)
        return [*commands, ("PEXPIRE", f"starts:{gate}", left if left > 0 else 86_400_000)]

    async def _finish(self) -> None:
        cursor = None
        while cursor != b"0":
            cursor, flat = await self._read("ZSCAN", "timers", cursor or 0, "MATCH", "k*", "COUNT", 1000)
            await self._write([("ZREM", "timers", timer) for timer in flat[::2]])
        upkeep = [("ZADD", "timers", self._now, f"k{shard:02x}0") for shard in range(256)]
        await self._write([*upkeep, ("HDEL", "state", "migrating"), ("DEL", "note:migration")])
