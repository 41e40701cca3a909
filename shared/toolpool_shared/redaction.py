"""Keeps callers' secrets, and the arguments that a tool marks with `redact=`, out of whatever is shown.

Data that a person decides on loses whole values only, so that a redacted argument cannot obscure the others.
Messages and logs lose pieces too: see `Hidden`.
"""

import html
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cached_property, partial
from json import dumps
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from pydantic_core import to_json

MASK, SECRET_MASK = "[redacted]", "[secret]"

# A shorter value is looked for as a whole word only: a PIN of 12 is in too much else.
_DISTINCT = 6
_MAX_SHOWN = 1000
_MAX_TEXT = 64_000
# A value is known by windows of this width, this far apart. Were they one character apart, a model could spell a
# secret out, by seeing which of its guesses an error quotes back blanked.
_WIDTH, _STEP = 8, 4
_MOST_RESPELLED = 2000  # windows; the rest of a call's values are looked for only as they are
_FEW_KEYS = 300
_GROUPED = re.compile(r"[A-Z+]{0,2}\d+(?:[ -][A-Z\d]+)+")
_TOKEN = re.compile(r"[\w-]")
_ELLIPSIS = re.compile(r"\.\.\.|…")


def spellings(text: str) -> tuple[str, ...]:
    """The ways in which exceptions and logs tend to quote a value."""
    in_urls = quote(text), quote(text, safe=""), quote_plus(text)
    return text, repr(text)[1:-1], to_json(text).decode()[1:-1], *in_urls


def _cut_out(value: Any, path: Sequence[str], taken: list[Any]) -> Any:
    if path and isinstance(value, dict):
        return value | {path[0]: _cut_out(value[path[0]], path[1:], taken)} if path[0] in value else value
    if path and isinstance(value, list):
        return [_cut_out(item, path, taken) for item in value]
    if value is None:
        return None
    taken.append(value)
    return MASK


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool) and (text := str(value).strip()) not in ("", MASK):
        yield text
        if _GROUPED.fullmatch(text):  # Card, account and phone numbers are passed on without their spaces.
            yield re.sub(r"[ -]", "", text)


def _take(arguments: Any, names: Iterable[str]) -> tuple[Any, list[Any]]:
    taken: list[Any] = []
    for name in names:
        path = [name] if isinstance(arguments, dict) and name in arguments else name.split(".")
        arguments = _cut_out(arguments, path, taken)
    return arguments, taken


def redact(arguments: Any, names: Iterable[str]) -> tuple[Any, tuple[str, ...]]:
    """The arguments with those fields masked, and the texts that they held. A dotted name is a nested field."""
    arguments, taken = _take(arguments, names)
    hidden = {spelling for text in _leaves(taken) for spelling in spellings(text)}
    return arguments, tuple(sorted(hidden, key=len, reverse=True))


def conceal(text: str, hidden: Sequence[str], mask: str = MASK) -> str:
    """Masks what `redact` found, wherever the text quotes it."""
    for one in hidden:
        if one in text:
            word = rf"(?<![^\W_]){re.escape(one)}(?![^\W_])"
            text = text.replace(one, mask) if len(one) >= _DISTINCT else re.sub(word, mask, text)
    return text


def conceal_data(value: Any, hidden: Sequence[str]) -> Any:
    """Likewise throughout a result."""
    return throughout(value, partial(conceal, hidden=hidden))


def throughout(value: Any, mask: Callable[[str], str]) -> Any:
    """A copy with each text masked. A number or an object that shows such a text becomes text."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, Mapping):
        return {throughout(name, mask): throughout(item, mask) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [throughout(item, mask) for item in value]
    views = [repr(value), str(value)]
    if is_dataclass(value) or hasattr(value, "model_dump"):
        views.append(to_json(value, fallback=repr).decode())  # JSON has the fields that a repr leaves out.
    return value if all(mask(view) == view for view in views) else mask(views[0])


def shown_briefly(arguments: dict[str, Any], names: Sequence[str]) -> str:
    """Arguments as the audit feed keeps them: masked JSON, in which the longest are cut until it is short."""
    if names:
        arguments = conceal_data(*redact(arguments, names))
    if len(whole := to_json(arguments, inf_nan_mode="strings")) <= _MAX_SHOWN:
        return whole.decode()
    share = _MAX_SHOWN // 2 // len(arguments)
    brief = {}
    for name, value in arguments.items():
        text = value if isinstance(value, str) else to_json(value, inf_nan_mode="strings").decode()
        brief[name] = value if len(text) <= max(share, 20) else f"{text[:share]}…"
    while len(whole := to_json(brief, inf_nan_mode="strings")) > _MAX_SHOWN * 2:
        brief = dict(list(brief.items())[: len(brief) // 2])
    return whole.decode()


def shortened(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT // 2]}...{text[-_MAX_TEXT // 2 :]}"


def _respelled(window: str) -> Iterator[str]:
    """As libraries write it in URLs, headers, markup and escaped text."""
    data = window.encode(errors="replace")
    window = data.decode()
    yield from spellings(window)
    escaped = dumps(window)[1:-1]
    yield from (escaped, repr(escaped)[1:-1], ascii(window)[1:-1], repr(data)[2:-1], repr(window + '"')[1:-2])
    yield from (html.escape(window), window.lower(), window.upper())
    if len(window) < _DISTINCT:
        yield b64encode(data).decode()
        return
    yield data.hex()
    # Base64 depends on what came before, and its characters at either edge on the neighbours.
    for before, skipped in enumerate((0, 2, 3)):
        digits = b64encode(bytes(before) + data).decode()[skipped : (before + len(data)) * 4 // 3]
        yield from (digits, digits.replace("+", "-").replace("/", "_"))


class _Piece(NamedTuple):
    """A window's mask, and how many more characters of its value may stand unnoticed before and behind it."""

    mask: str
    before: int
    behind: int


class _Index:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._pieces: dict[str, _Piece] = {}
        self._sizes: dict[str, set[int]] = {}  # of the pieces that are longer than a window, by how they begin
        self._heads = {value[:_STEP]: mask for value, mask in values.items() if len(value) >= _DISTINCT}
        self._tails = {value[-_STEP:]: mask for value, mask in values.items() if len(value) >= _DISTINCT}
        left, rest = _MOST_RESPELLED, defaultdict[str, list[str]](list)
        for value in sorted(values, key=lambda value: (values[value] != SECRET_MASK, len(value))):
            last = max(len(value) - _WIDTH, 0)
            starts, mask = (*range(0, last, _STEP), last), values[value]
            for start in starts[:left]:
                piece = _Piece(mask, min(start, _STEP - 1), min(last - start, _STEP - 1))
                if (window := value[start : start + _WIDTH]).strip():
                    for spelling in {window, *_respelled(window)}:
                        self._add(spelling, piece)
            rest[mask] += [value[start : start + _WIDTH] for start in starts[left:]]
            left = max(left - len(starts), 0)
        for mask, windows in rest.items():  # In bulk, since a redacted document has many.
            plain = dict.fromkeys(filter(str.strip, windows), _Piece(mask, _STEP - 1, _STEP - 1))
            self._pieces = plain | self._pieces
        self._keys = {piece[:_WIDTH] for piece in self._pieces}
        self._key_sizes = set(map(len, self._keys))

    def _add(self, spelling: str, piece: _Piece) -> None:
        self._pieces.setdefault(spelling, piece)
        if len(spelling) > _WIDTH:
            self._sizes.setdefault(spelling[:_WIDTH], set()).add(len(spelling))

    def _keys_in(self, text: str) -> Iterator[tuple[int, str]]:
        if len(self._keys) > _FEW_KEYS:
            for size in self._key_sizes:
                yield from ((at, key) for at in range(len(text)) if (key := text[at : at + size]) in self._keys)
            return
        for key in self._keys:
            at = -1
            while (at := text.find(key, at + 1)) >= 0:
                yield at, key

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """From where to where to put which mask. The stretches overlap."""
        for at, key in self._keys_in(text):
            for size in (len(key), *self._sizes.get(key, ())):
                start, end = at, at + size
                if end > len(text) or not (piece := self._pieces.get(text[start:end])):
                    continue
                if size < _DISTINCT and (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()):
                    continue
                while start > at - piece.before and _TOKEN.match(text[start - 1 : start]):
                    start -= 1
                while end < at + size + piece.behind and _TOKEN.match(text, end):
                    end += 1
                yield start, end, piece.mask
        # What is left on either side of a cut may be less than a window.
        for start, end in map(re.Match.span, _ELLIPSIS.finditer(text)):
            for size in range(_STEP, _WIDTH):
                if size <= start and (mask := self._heads.get(text[start - size : start - size + _STEP])):
                    yield start - size, start, mask
                if mask := self._tails.get(text[end + size - _STEP : end + size]):
                    yield end, end + size, mask


class Hidden:
    """What one call must not show, by each value's mask. Nothing is worked out until there is a text to blank."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = values

    @classmethod
    def of(cls, secrets: Mapping[str, Any], arguments: Any = None, names: Iterable[str] = ()) -> "Hidden":
        redacted = dict.fromkeys(_leaves(_take(arguments, names)[1]), MASK)
        return cls(redacted | dict.fromkeys(_leaves(secrets), SECRET_MASK))

    def __or__(self, other: "Hidden | None") -> "Hidden":
        return Hidden({**self.values, **other.values}) if other else self

    @cached_property
    def _index(self) -> _Index:
        return _Index(self.values)

    @cached_property
    def texts(self) -> dict[str, bytes]:
        """Each spelling of each value, and that as JSON holds it."""
        return {text: to_json(text)[1:-1] for value in self.values for text in spellings(value)}

    @property
    def secrets(self) -> "Hidden":
        return Hidden({value: mask for value, mask in self.values.items() if mask == SECRET_MASK})

    def is_in(self, text: str) -> bool:
        """A short value counts only if it is all of the text."""
        return text in self.texts or any(one in text for one in self.texts if len(one) >= _DISTINCT)

    def blank_all(self, text: str) -> str:
        """For data, which must not be cut. A huge text loses whole values only."""
        if len(text) <= _MAX_TEXT:
            return self.blank(text)
        for value in sorted(self.values, key=len, reverse=True):
            text = conceal(text, spellings(value), self.values[value])
        return text

    def blank(self, text: str) -> str:
        """Masks each value, and any 11 characters of one or 8 at its ends, also re-encoded. Cuts a huge text."""
        text, parts, done = shortened(text), list[str](), 0
        for start, end, mask in sorted(self._index.find(text)):
            if start > done or not parts:
                parts += [text[done:start], mask]
            done = max(done, end)
        return "".join([*parts, text[done:]])
