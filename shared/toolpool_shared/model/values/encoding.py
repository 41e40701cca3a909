"""A tool's return value as JSON."""

import asyncio
import base64
import dataclasses
import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, MappingView, Set
from enum import Enum
from io import BytesIO
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json, to_jsonable_python

from toolpool_shared.errors import UsageError
from toolpool_shared.model.results import MAX_RESULT_BYTES, MAX_STORED_BYTES, File
from toolpool_shared.model.values.tables import is_missing, plain_table
from toolpool_shared.model.values.unfinished import Unfinished, is_unfinished
from toolpool_shared.text import clean_text

# `from_json` reads 200 levels, and a result travels inside other JSON.
_MAX_DEPTH = 190
_PADDING = 199 - _MAX_DEPTH
_PIECE = 2**15
_PLAIN = frozenset({dict, list, str, int, float, bool, type(None)})
_FILE_FIELDS = {"data", "media_type", "name"}
_TOO_DEEP = f"The result is nested too deeply: the limit is {_MAX_DEPTH} levels."


def _limit() -> int:
    """The processes of `process=True` tools have no settings but their environment."""
    return MAX_STORED_BYTES if os.environ.get("TOOLPOOL_STORE") else MAX_RESULT_BYTES


def _too_large() -> UsageError:
    return UsageError(f"The result is too large: the limit is {_limit() // 2**20} MiB.")


def encode(value: object) -> bytes:
    """`{"value": ...}`, with `"files"` if the value held any. Raises `UsageError` with a reason for the model."""
    if type(value) not in _PLAIN and isinstance(value, Iterator):
        value = _drain(value)
    try:
        if type(value) is str and len(value) > 32 * _PIECE:
            data = _encode_long(value)
        else:
            data = to_json({"value": value}, inf_nan_mode="null", fallback=_stand_in)
    except Exception:
        data = b""
    # pydantic writes a File like any other dataclass, so its field name is the only trace of one.
    if not data or (type(value) is not str and data.find(b'"media_type":') >= 0):
        data = _encode_carefully(value)
    if len(data) > MAX_RESULT_BYTES and len(data) > _limit():
        raise _too_large()
    if type(value) is str:
        return data
    # A model's own configuration can ask for these constants.
    constants = data.find(b"NaN") >= 0 or data.find(b"Infinity") >= 0
    if constants or len(data) > 2 * _MAX_DEPTH:
        try:
            read_back = from_json(b"[" * _PADDING + data + b"]" * _PADDING)
        except ValueError as error:
            raise UsageError(
                _TOO_DEEP if "recursion" in str(error) else "The result holds too long a number."
            ) from None
        if constants:
            return to_json(read_back, inf_nan_mode="null")[_PADDING:-_PADDING]
    return data


def _encode_long(text: str) -> bytes:
    """In pieces, between which the worker's other calls get the GIL. A pause would only hold an event loop longer."""
    data, pauses = BytesIO(), asyncio._get_running_loop() is None
    data.write(b'{"value":"')
    for start in range(0, len(text), _PIECE):
        data.write(to_json(text[start : start + _PIECE])[1:-1])
        if pauses:
            time.sleep(0)
    data.write(b'"}')
    return data.getvalue()


def _drain(iterator: Iterator[Any]) -> list[Any]:
    """An iterator can be read only once, and may never end."""
    try:
        items = list(islice(iterator, MAX_RESULT_BYTES // 2))
    except Exception as error:
        raise UsageError(f"Reading the result raised {type(error).__name__}.") from error
    if len(items) == MAX_RESULT_BYTES // 2:
        raise _too_large()
    return items


def _stand_in(value: Any) -> Any:
    """The plain form of a container that pydantic does not know."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set | MappingView | deque | range):
        return _drain(iter(value))  # type: ignore[arg-type]
    if (table := plain_table(value)) is not NotImplemented:
        return table
    if is_unfinished(value):
        raise Unfinished(f"Its result holds work that was never waited for: a {type(value).__name__}.")
    if hasattr(type(value), "tolist"):  # NumPy's arrays and numbers, and `array.array`
        # NumPy gives a time in nanoseconds as a bare number.
        kind = str(getattr(value, "dtype", ""))
        return (value.astype(kind.replace("[ns]", "[us]")) if kind.endswith("64[ns]") else value).tolist()
    raise _unserialisable(value)


def _unserialisable(value: object) -> UsageError:
    cure = "Return a File" if isinstance(value, bytes | bytearray) else "Return JSON data, a dataclass or a model"
    return UsageError(f"The result is not serialisable: it holds a value of type {type(value).__name__}. {cure}.")


def _encode_carefully(value: object) -> bytes:
    walk = _Walk()
    try:
        envelope = {"value": walk.plain(value)}
        if walk.files:
            envelope["files"] = walk.files
        return to_json(envelope, inf_nan_mode="null")
    except UsageError:
        raise
    except RecursionError:
        raise UsageError(_TOO_DEEP) from None
    except Exception as error:
        raise _unserialisable(value) from error


class _Walk:
    """The slow way: takes files out, cleans text, and finds out what exactly cannot be serialised."""

    def __init__(self) -> None:
        self.files: list[dict[str, Any]] = []
        self.parents: set[int] = set()
        self.models = self.missing = 0
        self.room = _limit()

    def plain(self, value: Any) -> Any:
        self.spend(len(value) if isinstance(value, str) else 1)
        if isinstance(value, Enum):
            return self.plain(value.value)
        if isinstance(value, str):
            return clean_text(value)
        if value is None or isinstance(value, int | float):
            return value
        if is_missing(value):
            self.missing += 1
            return None
        if isinstance(value, File):
            return self.file(value.data, value.media_type, value.name)
        if id(value) in self.parents:
            raise UsageError(f"The result is circular: a {type(value).__name__} contains itself.")
        self.parents.add(id(value))
        plain = self.compound(value)
        self.parents.remove(id(value))
        return plain

    def compound(self, value: Any) -> Any:
        if isinstance(value, dict):
            # A model has dumped its files as dicts by now.
            if self.models and value.keys() == _FILE_FIELDS and isinstance(value["data"], bytes):
                return self.file(**value)
            return {clean_text(k) if isinstance(k, str) else k: self.plain(item) for k, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset | deque):
            return [self.plain(item) for item in value]
        if hasattr(type(value), "__pydantic_serializer__"):
            return self.model(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: self.plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        if (table := plain_table(value)) is not NotImplemented:
            return self.plain(table)
        if isinstance(value, Iterator):
            raise _unserialisable(value)  # The first attempt may have used it up.
        try:
            return self.plain(to_jsonable_python(value))
        except ValueError:
            return self.plain(_stand_in(value))

    def model(self, value: Any) -> Any:
        serializer = value.__pydantic_serializer__
        before = len(self.files), self.missing
        dumped = serializer.to_python(value, by_alias=True, warnings=False)
        self.models += 1
        plain = None if dumped is value else self.plain(dumped)  # A secret, for one, dumps as itself.
        self.models -= 1
        if (len(self.files), self.missing) == before:
            # Only JSON mode runs all of the model's own serialisers.
            try:
                return from_json(serializer.to_json(value, by_alias=True, warnings=False))
            except ValueError:
                if dumped is value:
                    raise
        return plain

    def file(self, data: bytes, media_type: str, name: str | None) -> dict[str, Any]:
        self.spend(len(data) * 4 // 3)
        about = {"media_type": clean_text(str(media_type)), "name": None if name is None else clean_text(str(name))}
        self.files.append({"data": base64.b64encode(data).decode(), **about})
        return {"file": len(self.files) - 1, **about, "bytes": len(data)}

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise _too_large()
