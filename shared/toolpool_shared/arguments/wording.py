"""How a refusal names fields and values. Whatever came from a model is cut short and made valid Unicode."""

import json
from collections.abc import Iterable, Sequence
from itertools import islice

from toolpool_shared.errors import InvalidArguments

Path = tuple[str | int, ...]

_MAX_PROBLEMS = 5


def clip(text: str, limit: int = 60) -> str:
    short = text if len(text) <= limit else text[:limit] + "…"
    return short.encode(errors="backslashreplace").decode()


def field(path: Sequence[str | int]) -> str:
    """For example `items[2].sku`, in backticks."""
    if not path:
        return "arguments"
    steps = [f"[{step}]" if isinstance(step, int) else f".{clip(step)}" for step in path]
    if len(steps) > 8:
        steps[4:-3] = [".…"]
    return f"`{''.join(steps).removeprefix('.')}`"


def literal(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(clip(value), ensure_ascii=False)
    return clip(json.dumps(value, ensure_ascii=False, default=str))


def count(number: object, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def show(value: object) -> str:
    """What came, for the end of "expected ..., got ..."."""
    if isinstance(value, str):
        return f"the string {literal(value)}" + (f" ({len(value)} characters)" if len(value) > 60 else "")
    if isinstance(value, list):
        return f"an array of {count(len(value), 'item')}"
    if isinstance(value, dict):
        return f"an object with {listing([literal(key) for key in islice(value, 6)], 5)}" if value else "{}"
    return literal(value)


def listing(words: Sequence[str], limit: int = 20) -> str:
    return ", ".join(words[:limit]) + (", …" if len(words) > limit else "")


def refusal(problems: Iterable[str]) -> InvalidArguments:
    """One error for the first few problems. `problems` is read no further than that."""
    found = list(islice(problems, _MAX_PROBLEMS + 1))
    more = " There are more problems." if len(found) > _MAX_PROBLEMS else ""
    return InvalidArguments(f"Invalid arguments. {' '.join(dict.fromkeys(found[:_MAX_PROBLEMS]))}{more}")
