"""Tool names as models write them."""

import difflib
import heapq
import re
from collections.abc import Iterable
from functools import lru_cache

_LONGEST = 128
_SHORTLIST = 12
_TOKEN = r"<[|｜][^<>]{1,40}[|｜]>|</?(?:tool_call|s)>|\[TOOL_CALLS\]|\[ARGS\]"
# After the name, a token may bring the name of a channel or a content type with it, and nothing else.
_WRAPPED = re.compile(
    rf"(?:{_TOKEN})*(?:functions\.)?(?P<name>[^<\[]+)(?:(?:{_TOKEN})(?:commentary|analysis|final|json|\s)*)*"
)


def clean_name(name: str) -> str:
    """`name` without a `functions.` prefix or leaked control tokens such as `<|channel|>commentary`."""
    if len(name) > 4 * _LONGEST or not ("." in name or "<" in name or "[" in name):
        return name
    match = _WRAPPED.fullmatch(name)
    return match["name"] if match else name


def suggest(name: str, names: Iterable[str]) -> list[str]:
    """Up to three of `names` that `name` nearly is, the nearest first."""
    wanted = _folded(name)
    pairs = _pairs(wanted)

    def overlap(other: str) -> float:
        theirs = _pairs(other[:_LONGEST])
        return len(pairs & theirs) / (len(pairs) + len(theirs))

    # difflib is quadratic, so it only ranks what shares the most letter pairs.
    scored = []
    for other in heapq.nlargest(_SHORTLIST, names, key=overlap):
        folded = _folded(other)
        score = difflib.SequenceMatcher(None, wanted, folded).ratio()
        contained = min(len(wanted), len(folded)) >= 4 and (wanted in folded or folded in wanted)
        if score >= 0.7 or contained:
            scored.append((-score, other))
    return [other for _, other in sorted(scored)[:3]]


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name[:_LONGEST].lower())


@lru_cache(maxsize=4096)
def _pairs(name: str) -> frozenset[str]:
    padded = f"^{_folded(name)}$"
    return frozenset(padded[index : index + 2] for index in range(len(padded) - 1))
