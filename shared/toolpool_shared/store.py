"""Large results in an object store. The ledger holds a `Reference` in their place.

An object is the text that a model reads, then the rest of the body as JSON, then each file's own bytes. So a page of
the text, or one file, can be read alone.
"""

import asyncio
import os
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from pydantic_core import from_json, to_json

from toolpool_shared.errors import NotFound, StoreUnavailable, UsageError
from toolpool_shared.extras import needs_extra
from toolpool_shared.model.records import Body, Reference
from toolpool_shared.model.results import File
from toolpool_shared.settings import Settings

_LONGEST_SECONDS = 300
_PATIENCE_SECONDS = 10  # with a store that refuses, or is silent
_SLOW_UPLOAD = 1e6  # bytes a second
_MOST_MARKS, _SHORTEST_STEP = 256, 16_384
_TEXT_BEGINS, _PIECE, _LONGEST_ESCAPE = b'{"value":"', 2**15, 12
_NOT_SET = "This result is in an object store, and this process has none. Set TOOLPOOL_STORE as the workers have it."


class _Text:
    """Is written in small pieces: a library call holds the GIL throughout, and the worker's other calls need it."""

    def __init__(self, step: int) -> None:
        self.data, self.marks, self.length, self.step = BytesIO(), list[int](), 0, step

    def write(self, text: str) -> None:
        start = 0
        while start < len(text):
            if not self.length % self.step:
                self.marks.append(self.data.tell())
            piece = text[start : start + min(self.step - self.length % self.step, _PIECE)]
            self.data.write(piece.encode())
            start, self.length = start + len(piece), self.length + len(piece)
            time.sleep(0)

    def take_from(self, encoded: bytes) -> Any:
        """Writes the beginning of a value that is a long text. Returns the body without it."""
        start = len(_TEXT_BEGINS)
        end = start + _PIECE
        while encoded.startswith(_TEXT_BEGINS) and start + _PIECE - _LONGEST_ESCAPE < end < len(encoded):
            try:
                self.write(from_json(b'"%b"' % encoded[start:end]))
                start, end = end, end + _PIECE
            except ValueError:  # The cut is within a character, or else behind the text.
                end -= 1
        return from_json(_TEXT_BEGINS + encoded[start:] if self.length else encoded)


def _pack(path: str, encoded: bytes) -> tuple[Reference, memoryview]:
    text = _Text(max(len(encoded) // _MOST_MARKS + 1, _SHORTEST_STEP))
    body = text.take_from(encoded)
    if text.length and "text" in body:
        text, body = _Text(text.step), from_json(encoded)
    files = [b64decode(file.pop("data")) for file in body.get("files", ())]
    rest = body.pop(field := "text" if "text" in body else "value")
    text.write(to_json(rest).decode() if (is_json := not isinstance(rest, str)) else rest)
    end, *ends = accumulate([text.data.tell(), *map(text.data.write, [to_json(body), *files])])
    reference = Reference(
        path=path,
        text_is="json" if is_json else field,  # type: ignore[typeddict-item]
        length=text.length,
        step=text.step,
        marks=[*text.marks, end],
        ends=ends,
        masked="sealed" in body,
    )
    return reference, text.data.getbuffer()


def _unpack(reference: Reference, data: memoryview) -> Body:
    start, ends, kind = reference["marks"][-1], reference["ends"], reference["text_is"]
    body = from_json(bytes(data[start : ends[0]]))
    if kind == "json":
        body["value"] = from_json(bytes(data[:start]))
    else:
        body[kind] = str(data[:start], "utf-8")
    for number, file in enumerate(body.get("files", ())):
        file["data"] = b64encode(data[ends[number] : ends[number + 1]]).decode()
    return cast(Body, body)


class Store:
    """Credentials come from the provider's usual variables. Each namespace has a folder of its name."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._url = f"{(settings.store or '').rstrip('/')}/{settings.namespace}"

    @cached_property
    def _folder(self) -> Path | None:
        return Path(unquote(urlsplit(self._url).path)) if self._url.startswith("file:") else None

    @cached_property
    def _client(self) -> Any:
        return self._connect(_PATIENCE_SECONDS)

    @cached_property
    def _uploader(self) -> Any:
        """To obstore, the whole of an upload is one silence."""
        return self._connect(_LONGEST_SECONDS)

    def _connect(self, silence: float) -> Any:
        if not self._settings.store:
            raise UsageError(_NOT_SET)
        with needs_extra("store"):
            from obstore.store import LocalStore, from_url
        if self._folder:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            return LocalStore(self._folder)
        patience = timedelta(seconds=min(self._settings.outage_seconds, _PATIENCE_SECONDS))
        return from_url(
            self._url,
            client_options={
                "timeout": timedelta(seconds=_LONGEST_SECONDS),
                "read_timeout": timedelta(seconds=silence),
                # Given any option, obstore reads none from the environment.
                "allow_http": any(
                    os.environ.get(f"{cloud}_ALLOW_HTTP", "").lower() == "true" for cloud in ("AWS", "AZURE")
                ),
            },
            retry_config={"retry_timeout": patience, "max_retries": 30, "backoff": {"max_backoff": patience / 10}},
        )

    @contextmanager
    def _reaching(self) -> Iterator[Any]:
        try:
            yield self._client
        except FileNotFoundError:
            raise NotFound("The object store no longer has this result.") from None
        except (UsageError, ImportError):
            raise
        except Exception as error:
            cause = str(error).partition("\n")[0][:300] or type(error).__name__
            raise StoreUnavailable(f"The object store cannot be used: {cause}") from None

    def require(self) -> None:
        """Raises for a URL or an installation with which nothing could ever be stored."""
        with self._reaching():
            pass

    async def put(self, path: str, body: bytes) -> bytes:
        """Returns the body that stands for it."""
        reference, data = await asyncio.to_thread(_pack, path, body)
        with self._reaching():
            async with asyncio.timeout(min(_PATIENCE_SECONDS + len(data) / _SLOW_UPLOAD, _LONGEST_SECONDS)):
                # The parts of an upload that is cut off would stay in the bucket, unseen.
                await self._uploader.put_async(path, data, use_multipart=False)
        return to_json({"stored": reference})

    async def _read(self, reference: Reference, start: int, end: int) -> memoryview:
        with self._reaching() as client:
            return memoryview(
                await client.get_range_async(reference["path"], start=start, end=end) if end > start else b""
            )

    async def body(self, reference: Reference) -> Body:
        return await asyncio.to_thread(_unpack, reference, await self._read(reference, 0, reference["ends"][-1]))

    async def text(self, reference: Reference, offset: int, size: int) -> str:
        """So many characters of the text that a model reads."""
        marks, step = reference["marks"], reference["step"]
        first, last = (min(at, len(marks) - 1) for at in (offset // step, (offset + size) // step + 1))
        return str(await self._read(reference, marks[first], marks[last]), "utf-8")[offset - first * step :][:size]

    async def file(self, reference: Reference, number: int) -> File | None:
        ends = reference["ends"]
        if not 0 <= number < len(ends) - 1:
            return None
        about = from_json(bytes(await self._read(reference, reference["marks"][-1], ends[0])))["files"][number]
        return File(bytes(await self._read(reference, ends[number], ends[number + 1])), **about)

    async def delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(NotFound), self._reaching() as client:
                if self._folder:  # A write that was cut off leaves its draft under this name.
                    (self._folder / f"{path}#1").unlink(missing_ok=True)
                await client.delete_async(path)
