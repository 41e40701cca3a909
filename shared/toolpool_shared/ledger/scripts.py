"""Builds each transition's script from its `.lua` file and the rules that it uses."""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import hiredis
from pydantic_core import to_json

_HERE = Path(__file__).parent
_CALL_RULES = ("base", "records", "queues", "starts", "gates", "breakers", "answers", "effects", "attempts", "commit")

FIRST_BLOB = 3  # ARGV holds the prefix and the request first.

Command = tuple[Any, ...]


class Script(NamedTuple):
    source: str
    sha: str


@cache
def script(name: str) -> Script:
    body = (_HERE / "transitions" / f"{name}.lua").read_text()
    uses = re.findall(r"^-- uses: (.*)$", body, re.MULTILINE)[0].split()
    rules = [rule for used in uses for rule in (_CALL_RULES if used == "calls" else (used,))]
    # Running calls must be able to finish when Redis is full. `submit` checks memory itself.
    parts = ["#!lua flags=allow-oom", *((_HERE / "rules" / f"{rule}.lua").read_text() for rule in rules), body]
    source = "\n".join(parts)
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


def invocation(name: str, prefix: str, request: dict[str, Any], blobs: list[bytes] | None = None) -> Command:
    return ("EVALSHA", script(name).sha, 0, prefix, to_json(request), *(blobs or ()))


def pack(commands: Iterable[Command]) -> list[bytes]:
    """redis-py would first go over every argument in Python."""
    return [b"".join(map(hiredis.pack_command, commands))]


def add_blob(blobs: list[bytes], blob: bytes) -> int:
    """Returns the position by which the script finds it."""
    blobs.append(blob)
    return FIRST_BLOB + len(blobs) - 1
