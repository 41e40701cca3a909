"""One tool's arguments: read, repaired, validated and encoded."""

import json
from collections.abc import Mapping
from typing import Any

import jsonschema_rs

from toolpool_shared.arguments import canonical, meaning, paths
from toolpool_shared.arguments.data import REPAIRS, WHOLE_FLOAT, plain, same, too_deep
from toolpool_shared.arguments.nodes import Document, Node
from toolpool_shared.arguments.numbers import DECIMAL, Spellings, noting_spellings, respelled
from toolpool_shared.arguments.parsing import conflict, parse
from toolpool_shared.arguments.problems import problems
from toolpool_shared.arguments.repair import Repairer
from toolpool_shared.arguments.schemas import with_nulls
from toolpool_shared.arguments.wording import clip, refusal
from toolpool_shared.errors import InvalidArguments, UsageError

_ANYTHING = Document({}).root


class _WithDigits(dict[str, Any]):
    """Arguments in which a long number became a string. Stored keys were made from the nearest float, and still are."""

    rounded: dict[str, Any]


class Checker:
    """Built once for a tool, from its contract alone. It is safe to share between threads.

    `accepts` is the schema as the tool's type reads it. What only that one takes is left for the type to judge.
    """

    def __init__(
        self, parameters: dict[str, Any], aliases: Mapping[str, str] = {}, accepts: dict[str, Any] | None = None
    ) -> None:
        self._root = _compile(parameters)  # Keys are made from the schema as it was written.
        written = json.dumps(parameters)
        self.schema = _compile(with_nulls(parameters) | {"type": "object"}) if '"nullable"' in written else self._root
        self.typed = _compile(accepts) if accepts else self.schema
        self._is_valid = self.schema.validator.is_valid
        self._has_integers = '"integer"' in written
        self._has_defaults = '"default"' in written
        self._has_decimals = bool(accepts) and DECIMAL in json.dumps(accepts)
        typed = json.dumps(accepts) if accepts else ""
        self.has_one_spelling = not any(f'"{word}"' in written + typed for word in meaning.KEYWORDS)
        self._aliases = dict(aliases)
        for alias, name in self._aliases.items():
            declared = self._root.properties
            if alias in declared or alias in self._aliases.values():
                raise UsageError(f"The alias {alias!r} is a parameter's name. Write aliases as {{wrong: right}}.")
            if declared and name not in declared and not self._root.unions:
                raise UsageError(f"The alias {alias!r} stands for {name!r}. Name one of: {', '.join(declared)}.")

    def check(self, raw: object) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Clean arguments and the names of the repairs made. It raises `InvalidArguments` and nothing else."""
        if not self._has_decimals:
            return self._check(raw, None)
        with noting_spellings() as spellings:
            return self._check(raw, spellings)

    def _check(self, raw: object, spellings: Spellings | None) -> tuple[dict[str, Any], tuple[str, ...]]:
        repairs: set[str] = set()
        try:
            arguments = parse(raw, repairs)
            if self._aliases and not self._aliases.keys().isdisjoint(arguments):
                arguments = self._renamed(arguments)
                repairs.add("alias")
            if not self._is_valid(arguments):
                arguments = self._repaired(arguments, repairs)
            if WHOLE_FLOAT in repairs and self._has_integers:
                arguments = respelled([self.typed], arguments, {}, repairs)
            if spellings and (exact := respelled([self.typed], arguments, spellings, repairs)) != arguments:
                rounded, arguments = arguments, _WithDigits(exact)
                arguments.rounded = rounded
        except RecursionError:
            raise too_deep() from None
        return arguments, tuple([name for name in REPAIRS if name in repairs]) if repairs else ()

    def _repaired(self, arguments: dict[str, Any], repairs: set[str]) -> dict[str, Any]:
        for root in dict.fromkeys((self.schema, self.typed)):
            repaired, made = Repairer().repair(root, arguments)
            repairs |= made
            # What came out of a string adds to the depth, and equal strings were decoded to one shared value.
            arguments = dict(plain(repaired, repairs))
            if root.accepts(arguments):
                return arguments
        raise refusal(problems(self.typed, arguments))

    def refusal(self, arguments: dict[str, Any]) -> InvalidArguments:
        """What the schema has against these arguments."""
        return refusal(problems(self.schema, arguments))

    def declares(self, name: str) -> bool:
        """Whether `canonical_field` can be given this name."""
        return paths.declares(self._root, name)

    def canonical(self, arguments: dict[str, Any]) -> bytes:
        """The same bytes for all checked arguments that mean the same call."""
        arguments = getattr(arguments, "rounded", arguments)
        pruned = canonical.without_defaults(self._root, arguments) if self._has_defaults else arguments
        return canonical.encode(pruned).encode()

    def canonical_field(self, arguments: dict[str, Any], name: str) -> bytes:
        """The canonical bytes of an argument or a dotted path: of its default when it is absent, or else of null."""
        nodes, value = paths.find(self._root, getattr(arguments, "rounded", arguments), name)
        for node in nodes:
            value = canonical.without_defaults(node, value)
        return canonical.encode(value).encode()

    def sent_field(self, arguments: dict[str, Any], name: str) -> bytes:
        """Like `canonical_field`, but blind to defaults."""
        return canonical.encode(paths.find(_ANYTHING, arguments, name)[1]).encode()

    def with_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        filled: dict[str, Any] = meaning.with_defaults([self.schema], arguments)
        return filled

    def respelled(self, arguments: dict[str, Any]) -> dict[str, Any]:
        spelled: dict[str, Any] = meaning.respelled([self.typed], arguments)
        return spelled

    def meaning(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Equal for all checked arguments that the tool sees as equal."""
        return self.respelled(self.with_defaults(arguments))

    def as_meant(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """For hashing: their `meaning`, or they themselves where the schema allows no other spelling."""
        return arguments if self.has_one_spelling else self.meaning(arguments)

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
