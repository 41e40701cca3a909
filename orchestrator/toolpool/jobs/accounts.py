"""What became of a job's rows: one by one, and as the user's own file with three more columns."""

import csv
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic_core import to_json

from toolpool.engine.runner import Runner
from toolpool.jobs.steering import Jobs
from toolpool_shared.errors import UsageError
from toolpool_shared.ledger.jobs.records import Outcome, Row
from toolpool_shared.model.jobs import NOT_STARTED, RUNNING, JobRecord, JobRow
from toolpool_shared.model.results import Status

Format = Literal["csv", "tsv", "jsonl"]
TROUBLE = "trouble"  # In place of a status: every row that has ended otherwise than `ok`.

_FORMATS: dict[str, Format] = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_STATUSES = (NOT_STARTED, RUNNING, *Status)
_UNTROUBLED = (NOT_STARTED, RUNNING, Status.OK)
_ADDED = ("status", "text", "call_id")
# A spreadsheet that expects another separator begins a cell behind that one too, and a row behind a line break.
_FORMULA = re.compile(
    r'^(?=[\t\r]|\s*[=+\-@＝＋－＠])|(?<=[,;\t\r\n])(?="*[=+\-@＝＋－＠])(?![+-][0-9.]+[\]}]*(?:[,;\t\r\n]|$))'
)
_NUMBER = re.compile(r"[+-]?[0-9]+(?:[.,][0-9]+)*")
_CELL_LIMIT = 32_000  # Excel spills what is longer into other cells.


class Account:
    """Reads a job a page at a time, on the caller's thread."""

    def __init__(self, runner: Runner, job: JobRecord) -> None:
        self._call, self._jobs = runner.call, Jobs(runner.engine)
        self.job = self._call(self._jobs.read(job.id, job.name))

    def pages(self, status: str | None = None, after: int = 0) -> Iterator[list[tuple[Row, Outcome | None]]]:
        """The rows that have this status and a number above `after`. A page may be empty."""
        if status not in (None, TROUBLE, *_STATUSES):
            raise UsageError(f"status is one of {', '.join(_STATUSES)}, not {status!r}.")
        job, store = self.job, self._jobs.store
        numbers = list(job.pages) if status in (None, *_UNTROUBLED) else self._call(store.troubled(job))
        low, high = 0, len(numbers) if after else 0
        while low < high:
            middle = (low + high) // 2
            passed = self._call(store.page(job, numbers[middle]))[-1][0].number <= after
            low, high = (middle + 1, high) if passed else (low, middle)
        for number in numbers[low:]:
            page = self._call(store.page(job, number))
            yield [(row, outcome) for row, outcome in page if row.number > after and _has(outcome, status)]

    def rows(self, status: str | None = None, after: int = 0) -> Iterator[list[JobRow]]:
        return ([self.job.shown(*pair) for pair in page] for page in self.pages(status, after))

    def report(self, format: Format) -> Iterator[bytes]:
        headings = self.job.about["headings"]
        added = [_unused(name, headings) for name in _ADDED]
        separator = "\t" if format == "tsv" else ";" if self.job.about["separator"] == ";" else ","
        if format != "jsonl":
            # Without the mark, Excel reads the file in the machine's own code page.
            yield "\ufeff".encode() + delimited([[*headings, *added]], separator)
        for page in self.pages():
            lines = []
            for row, outcome in page:
                shown = self.job.shown(row, outcome)
                blanks = [None] * (len(headings) - len(row.cells))
                lines.append([*row.cells, *blanks, shown.status, shown.text, shown.call_id])
            if format == "jsonl":
                named = (zip((*headings, *added), line, strict=True) for line in lines)
                yield b"".join(to_json({name: cell for name, cell in line if name}) + b"\n" for line in named)
            else:
                yield delimited(lines, separator)

    def write(self, path: str | os.PathLike[str]) -> None:
        """The file is replaced only by a whole report."""
        target = Path(path)
        if not (format := _FORMATS.get(target.suffix.lower())):
            raise UsageError(f"A report's name ends in .csv, .tsv or .jsonl, and {target.name!r} does not.")
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            with partial.open("wb") as file:
                file.writelines(self.report(format))
            partial.replace(target)
        except OSError as error:
            if error.strerror is None:
                raise
            raise UsageError(f"Cannot write {str(target)!r}: {error.strerror}.") from None
        finally:
            if partial.exists():
                partial.unlink()


def _has(outcome: Outcome | None, status: str | None) -> bool:
    actual = outcome.kind.rstrip("!") if outcome else NOT_STARTED
    return actual not in _UNTROUBLED if status == TROUBLE else status in (None, actual)


def _unused(name: str, headings: list[str]) -> str:
    return _unused(f"job_{name}", headings) if name in (heading.lower() for heading in headings) else name


def _inert(cell: Any) -> str:
    """An apostrophe keeps a spreadsheet from running what looks like a formula."""
    text = cell if isinstance(cell, str) else "" if cell is None else to_json(cell).decode()
    if len(text) > _CELL_LIMIT:
        text = f"{text[:_CELL_LIMIT]}…"
    return text if not _FORMULA.search(text) or _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def delimited(lines: list[list[Any]], separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(map(_inert, line) for line in lines)
    return text.getvalue().encode()
