"""The canonical encoding of arguments. Effect keys are made from it and stored, so it must never change.

It is JSON with no spaces and keys in code point order. Quotes, backslashes and all but printable ASCII are `\\uxxxx`.
A whole number is written as an integer and any other as its exact fraction (3.5 is `7/2`), so no float is formatted.
"""

import re
from typing import Any

from toolpool_shared.arguments.data import same
from toolpool_shared.arguments.nodes import Node, fitting

_ESCAPED = re.compile(r"[^ !#-\[\]-~]")
_Nodes = tuple[Node, ...]


def encode(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, str):
        return f'"{_ESCAPED.sub(_escape, value)}"'
    if isinstance(value, dict):
        return "{" + ",".join([f"{encode(key)}:{encode(value[key])}" for key in sorted(value)]) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(encode, value)) + "]"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    numerator, denominator = value.as_integer_ratio()
    return f"{numerator}" if denominator == 1 else f"{numerator}/{denominator}"


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if code < 0x10000:
        return f"\\u{code:04x}"
    return f"\\u{0xD7C0 + (code >> 10):04x}\\u{0xDC00 + (code & 0x3FF):04x}"


def without_defaults(node: Node, value: Any) -> Any:
    """`value` less every property, at any depth, that equals its default."""
    return _prune(node, value, (), ())


# Two guards end circular schemas: `entered` holds the unions entered for this very value, and `expanding` the nodes
# whose own default is being pruned.
def _prune(node: Node, value: Any, entered: _Nodes, expanding: _Nodes, keep_tags: bool = False) -> Any:
    if not isinstance(value, dict | list) or node in entered:
        return value
    if isinstance(value, list):
        pruned: Any = [_prune_child(node, index, item, expanding) for index, item in enumerate(value)]
    else:
        pruned = {}
        for name, item in value.items():
            item = _prune_child(node, name, item, expanding)
            if not _is_default(node.properties.get(name), item, expanding, keep_tags):
                pruned[name] = item
    for union in node.unions:
        branches = fitting(union, value)
        if len(branches) == 1:
            pruned = _prune(branches[0], pruned, (*entered, node), expanding, keep_tags)
        elif len(meant := _accepting(branches, value)) == 1:
            # Cat() and Dog() may hold nothing but defaults and still differ, so what tells them apart stays.
            shorter = _prune(meant[0], pruned, (*entered, node), expanding, keep_tags=True)
            if _accepting(branches, shorter) == meant:
                pruned = shorter
    return pruned


def _accepting(branches: list[Node], value: Any) -> list[Node]:
    return [branch for branch in branches if branch.accepts(value)]


def _prune_child(node: Node, key: str | int, item: Any, expanding: _Nodes) -> Any:
    if isinstance(item, dict | list):
        for child in node.children(key):
            item = _prune(child, item, (), expanding)
    return item


def _is_default(node: Node | None, item: Any, expanding: _Nodes, keep_tags: bool) -> bool:
    if node is None or "default" not in node.keywords or (keep_tags and len(node.options or ()) == 1):
        return False
    default = node.keywords["default"]
    return same(item, default if node in expanding else _prune(node, default, (), (*expanding, node)))
