"""What the model reads of a program: how it ended, and what it has changed."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json
from pydantic_monty import MontyClassProxy

from toolpool.engine.steps import Effect, listed, totals
from toolpool.programs.errors import Stopped

_MAX_VALUE = 2**20
_DEEPEST = 100
_CONTAINERS = (dict, list, tuple, set, frozenset)


def as_data(value: Any) -> Any:
    """A program's value as JSON data. It is measured as it is copied: a small list may hold a large one many times."""
    room = _MAX_VALUE

    def copy(value: Any, depth: int) -> Any:
        nonlocal room
        if isinstance(value, MontyClassProxy):
            value = value.attributes
        if isinstance(value, int) and value.bit_length() > 10_000:
            raise Stopped("Its value holds too long a number. Return a shorter one.")
        if holds_more := isinstance(value, _CONTAINERS):
            room -= 4 * len(value)
        elif isinstance(value, int):
            room -= value.bit_length() // 3
        elif not (value is None or isinstance(value, float)):
            room -= len(value := str(value))
        if room < 0 or depth > _DEEPEST:
            raise Stopped(f"Its value may have about {_MAX_VALUE} characters, in {_DEEPEST} levels. Return a summary.")
        if not holds_more:
            return value
        if isinstance(value, dict):
            return {str(copy(key, depth + 1)): copy(one, depth + 1) for key, one in value.items()}
        if isinstance(value, set | frozenset):
            return sorted((copy(one, depth + 1) for one in value), key=str)
        return [copy(one, depth + 1) for one in value]

    return copy(value, 0)


def shown(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value, inf_nan_mode="null").decode()


def report(ending: str, output: str, printed: str, effects: Sequence[Effect], indirect: str) -> str:
    """A long text is cut, so the totals come first, and the longest part last."""
    if output and (printed or effects or indirect):
        output = f"Value: {output}"
    parts = [output, printed and f"Printed:\n{printed.rstrip()}", listed(effects)]
    parts.sort(key=lambda part: max(len(part), 2000))
    return "\n".join(filter(None, [ending, totals(effects), indirect, *parts]))
