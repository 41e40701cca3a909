"""One tool's arguments: read, repaired, validated and encoded."""

import json
from collections.abc import Mapping
from typing import Any

import jsonschema_rs

from toolpool_shared.arguments import canonical
from toolpool_shared.arguments.data import REPAIRS, plain, same, too_deep
from toolpool_shared.arguments.nodes import Document, Node
from toolpool_shared.arguments.parsing import conflict, parse
from toolpool_shared.arguments.problems import problems
from toolpool_shared.arguments.repair import Repairer
from toolpool_shared.arguments.wording import clip, refusal
from toolpool_shared.errors import UsageError


class Checker:
    """Built once for a tool, from its JSON Schema alone. It is safe to share between threads."""

    def __init__(self, parameters: dict[str, Any], aliases: Mapping[str, str] = {}) -> None:
        self._root = _compile(parameters)
        self._is_valid = self._root.validator.is_valid
        self._aliases = dict(aliases)
        for alias, name in self._aliases.items():
            declared = self._root.properties
            if alias in declared or alias in self._aliases.values():
                raise UsageError(f"The alias {alias!r} is a parameter's name. Write aliases as {{wrong: right}}.")
            if declared and name not in declared and not self._root.unions:
                raise UsageError(f"The alias {alias!r} stands for {name!r}. Name one of: {', '.join(declared)}.")

    def check(self, raw: object) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Clean arguments and the names of the repairs made. It raises `InvalidArguments` and nothing else."""
        repairs: set[str] = set()
        try:
            arguments = parse(raw, repairs)
            if self._aliases and not self._aliases.keys().isdisjoint(arguments):
                arguments = self._renamed(arguments)
                repairs.add("alias")
            if not self._is_valid(arguments):
                arguments, made = Repairer().repair(self._root, arguments)
                repairs |= made
                # What came out of a string adds to the depth, and equal strings were decoded to one shared value.
                arguments = plain(arguments, repairs)
                if not self._is_valid(arguments):
                    raise refusal(problems(self._root, arguments))
        except RecursionError:
            raise too_deep() from None
        return arguments, tuple([name for name in REPAIRS if name in repairs]) if repairs else ()

    def canonical(self, arguments: dict[str, Any]) -> bytes:
        """The same bytes for all checked arguments that mean the same call."""
        return canonical.encode(canonical.without_defaults(self._root, arguments)).encode()

    def canonical_field(self, arguments: dict[str, Any], name: str) -> bytes:
        """The canonical bytes of one argument: of its default when it is absent, or else of null."""
        declared = self._root.properties.get(name)
        value = arguments.get(name, declared.keywords.get("default") if declared else None)
        for node in self._root.children(name):
            value = canonical.without_defaults(node, value)
        return canonical.encode(value).encode()

    def _renamed(self, arguments: dict[str, Any]) -> dict[str, Any]:
        renamed: dict[str, Any] = {}
        for given, value in arguments.items():
            name = self._aliases.get(given, given)
            if not same(renamed.setdefault(name, value), value):
                raise conflict(name, renamed[name], value)
        return renamed


def _compile(parameters: object) -> Node:
    not_an_object = 'parameters must be the JSON Schema of an object: {"type": "object", "properties": {...}}.'
    if not isinstance(parameters, dict):
        raise UsageError(not_an_object)
    try:
        root = Document(json.loads(json.dumps(parameters, allow_nan=False, ensure_ascii=False).encode())).root
    except jsonschema_rs.ValidationError as error:
        where = "/".join(map(str, error.instance_path))
        raise UsageError(
            f"parameters is not a valid JSON Schema{f' at {where}' if where else ''}: {clip(error.message, 400)}."
        ) from None
    except (TypeError, ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
        raise UsageError(f"parameters is not a valid JSON Schema: {clip(str(error), 400)}.") from None
    # Keys such as "city" straight at the root would be unknown keywords, and nothing would be enforced.
    shaped = not parameters or root.keywords.keys() & {"type", "properties", "anyOf", "oneOf", "additionalProperties"}
    if "object" not in root.kinds or not shaped:
        raise UsageError(not_an_object)
    return root
