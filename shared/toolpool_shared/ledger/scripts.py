"""Builds each transition's script from its `.lua` file and the rules that it uses."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from toolpool_shared.connection.commands import Script

_HERE = Path(__file__).parent
_TABLE = re.compile(r"(?<![\w.])(\w+)(?=\.\w)")
_COMMENT = re.compile(r"^ *--.*\n", re.MULTILINE)
# Redis keeps nothing between scripts, so a rule's table is built when it is first used: the others cost nothing.
_ON_FIRST_USE = """\
local rules = {{}}
local function build(name)
{}
end
setmetatable(rules, {{ __index = function(_, name) rules[name] = build(name) return rawget(rules, name) end }})"""

# Finds out without INFO whether Redis is full. A full Redis refuses a script without flags its first write, unless that
# is a deletion, and none after that.
_PROBE = """\
request.full = string.find(redis.pcall('SET', P .. 'note:full', 1).err or '', 'OOM') ~= nil
redis_call('DEL', P .. 'note:full')"""

FIRST_BLOB = 3  # ARGV holds the prefix and the request first.


def _read(path: Path) -> str:
    return _COMMENT.sub("", path.read_text())


def _sized(rule: str, text: str) -> str:
    """Makes room in a rule's table for its functions. Lua would otherwise build it anew at each doubling."""
    room = "".join(f"{name} = nil, " for name in re.findall(rf"^function {rule}\.(\w+)", text, re.MULTILINE))
    return text.replace(f"local {rule} = {{", f"local {rule} = {{{room}", 1)


@cache
def _paths(root: Path, pattern: str) -> dict[str, Path]:
    return {path.stem: path for path in root.glob(pattern)}


@cache
def _linked(path: Path) -> tuple[str, frozenset[str]]:
    """A rule's or a transition's source, and the rules whose tables it names."""
    rules = _paths(_HERE, "*/*.lua")
    text, own = _read(path), {path.stem} if path == rules.get(path.stem) else set()
    used = frozenset(_TABLE.findall(text)).intersection(rules) - own
    text = _TABLE.sub(lambda found: f"rules.{found[1]}" if found[1] in used else found[1], text)
    return _sized(path.stem, text) if own else text, used


def _rules_behind(names: Iterable[str]) -> dict[str, str]:
    """The source of these rules, and of every one that they use."""
    found, unread = dict[str, str](), list(names)
    for name in unread:
        if name not in found:
            found[name], used = _linked(_paths(_HERE, "*/*.lua")[name])
            unread += used
    return dict(sorted(found.items()))


@cache
def script(name: str, probing: bool = False) -> Script:
    body, used = _linked(_paths(_HERE, "*/transitions/*.lua")[name])
    builders = (f"if name == '{rule}' then\n{text}end" for rule, text in _rules_behind(used).items())
    parts = [
        # Running calls must be able to finish when Redis is full. `submit` checks memory itself.
        "" if probing else "#!lua flags=allow-oom",
        _read(_HERE / "base.lua"),
        _PROBE if probing else "",
        _ON_FIRST_USE.format("\n".join(builders)),
        body,
    ]
    return Script.of("\n".join(parts))


def add_blob(blobs: list[bytes], blob: bytes) -> int:
    """Returns the position by which the script finds it."""
    blobs.append(blob)
    return FIRST_BLOB + len(blobs) - 1
