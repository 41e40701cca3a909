"""What a search finds: whole words, in any letter case. "A-17" and "ann@example.com" are one word each."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any
from unicodedata import normalize
from zlib import crc32

from toolpool_shared.errors import UsageError

SEARCHED = 2**18  # characters of a call's arguments, and of its result
PARTIAL = 0  # among a call's hashes if it holds more than was indexed

_LONGEST_SEARCH = 1000
# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+(?:[-.@+][^\W{_UNSPACED}]+)*|[{_UNSPACED}]")
_ASCII_WORD = re.compile(rb"\w+(?:[-.@+]\w+)*")


def _gather(values: Iterable[Any], texts: list[str]) -> list[str]:
    for value in values:
        if (kind := type(value)) is str:
            texts.append(value)
        elif kind is dict:
            _gather(chain.from_iterable(value.items()), texts)
        elif kind is list:
            _gather(value, texts)
        elif value is not None:
            texts.append(str(value))
    return texts


def text_of(value: Any) -> str:
    """The values of some JSON data, with a NUL between them, so that no phrase spans two."""
    return "\0".join(_gather((value,), []))


def _arguments(spec: Any) -> list[Any]:
    """With those that an approver replaced, but without their names, which every call of the tool has."""
    arguments = spec["shown"] if "shown" in spec else spec.get("arguments")
    values = [*arguments.values()] if type(arguments) is dict else [arguments]
    return [*values, *spec["original"].values()] if "original" in spec else values


def arguments_text(spec: Any) -> str:
    return text_of(_arguments(spec))


def result_text(body: Any) -> str:
    return text_of([body.get("value"), body.get("text")])


def _words(text: str) -> list[bytes]:
    if text.isascii():
        return _ASCII_WORD.findall(text.encode().lower())
    return list(map(str.encode, _WORD.findall(normalize("NFKC", text).casefold())))


def hashes(text: str) -> set[int]:
    """The index holds no word itself. Words may share a hash, so `Search` has the last say."""
    return {crc32(word) >> 1 for word in _words(text)}


def of_call(spec: Any, body: Any) -> set[int]:
    """The hashes under which a call is indexed."""
    values = _arguments(spec)
    values += body.get("value"), body.get("text")
    if len(text := " ".join(_gather(values, []))) <= SEARCHED:
        return hashes(text)
    return hashes(arguments_text(spec)[:SEARCHED]) | hashes(result_text(body)[:SEARCHED]) | {PARTIAL}


class Search:
    """Several words have to follow one another in one value."""

    def __init__(self, text: object) -> None:
        if not isinstance(text, str) or len(text) > _LONGEST_SEARCH or not (words := _words(text)):
            raise UsageError(f"search= takes text with a letter or digit in it, of up to {_LONGEST_SEARCH} characters.")
        self._phrase = b" %b " % b" ".join(words)
        self.hashes = sorted(hashes(text))

    def finds(self, *texts: str) -> bool:
        values = (value for text in texts for value in text.split("\0"))
        return any(self._phrase in b" %b " % b" ".join(_words(value)) for value in values)
