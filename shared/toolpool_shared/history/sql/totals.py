"""Counts by the hour and by the day, so that a month's chart reads no call."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from sqlalchemy import Connection, delete, func, literal_column, select, tuple_

from toolpool_shared.history.sql import bulk
from toolpool_shared.history.sql.schema import BOUNDS, name, totals
from toolpool_shared.model.records import NO_TENANT, Tenants
from toolpool_shared.model.status import FAILURES, Usage, UsageTotal

_HOUR = 3_600_000
_KEY = [column.name for column in totals.primary_key]
_SUMS = tuple(column.name for column in totals.c if not column.primary_key)
_MOST_LISTED = 50
# How many hours a bar of the chart stands for, by the days that it shows.
_BARS = {1: 1, 7: 6, 30: 24}


def _label(tenant: str | None) -> str:
    """A key cannot be NULL, and "" is a tenant like any other."""
    return "" if tenant is None else f"={tenant}"


class Counts:
    """What one transaction adds. A call counts for its tool, for its tenant, and for both."""

    def __init__(self) -> None:
        self._times: dict[tuple[int, int, str | None, str, str], list[int]] = defaultdict(list)

    def add(self, at: int, calls: Iterable[Sequence[Any]], *, sign: int = 1) -> None:
        """Each call is its tenant, tool, status and milliseconds."""
        hour, times = at - at % _HOUR, self._times
        for tenant, tool, status, took in calls:
            times[sign, hour, tenant, tool, status].append(took)

    def save(self, connection: Connection) -> None:
        rows: dict[tuple[Any, ...], list[list[int]]] = defaultdict(list)
        for (sign, at, tenant, tool, status), times in self._times.items():
            if status == "pending":
                continue
            times.sort()
            within = [high - low for low, high in pairwise([0, *(bisect_right(times, bound) for bound in BOUNDS)])]
            sums = [sign * one for one in (len(times), len(times) * (status in FAILURES), sum(times), *within)]
            for hours in (1, 24):
                start = at - at % (hours * _HOUR)
                rows[hours, "tool", "", start, tool].append(sums)
                rows[hours, "tenant", _label(tenant), start, ""].append(sums)
                rows[hours, "both", _label(tenant), start, tool].append(sums)
        values = [[*key, *map(sum, zip(*sums, strict=True))] for key, sums in rows.items()]
        bulk.upsert(connection, totals, values, adding=_SUMS)


def _total(label: Any, sums: Sequence[Any]) -> UsageTotal:
    count, failures, milliseconds, *within = map(int, sums)
    slow = next((bound for i, bound in enumerate(BOUNDS) if sum(within[: i + 1]) >= 0.95 * count), None)
    return UsageTotal(
        name=label,
        calls=count,
        failures=failures,
        mean_seconds=milliseconds / max(count, 1) / 1000,
        p95_seconds=slow and slow / 1000,
    )


def read(connection: Connection, days: int, now: int, tenant: str | Tenants | None) -> Usage:
    bar = _BARS[days] * _HOUR
    first = now - now % bar + bar - days * 24 * _HOUR
    within = [totals.c.hours == (24 if bar == 24 * _HOUR else 1), totals.c.start >= first]
    if tenant is not None:
        within.append(totals.c.tenant == _label(None if tenant is NO_TENANT else name(tenant)))

    def grouped(kind: str, by: Any, most: int | None = _MOST_LISTED) -> Sequence[Any]:
        sums = [func.sum(totals.c[column]) for column in _SUMS]
        query = select(by, *sums).where(totals.c.kind == kind, *within).group_by(by).having(sums[0] > 0)
        return connection.execute(query.order_by(sums[0].desc(), by).limit(most)).all()

    by_tool = "tool" if tenant is None else "both"
    bars = {
        at: sums for at, *sums in grouped(by_tool, totals.c.start - totals.c.start % literal_column(str(bar)), None)
    }
    return Usage(
        start=first / 1000,  # type: ignore[arg-type]
        step_seconds=bar // 1000,
        series=[_total(None, bars.get(at, [0] * len(_SUMS))) for at in range(first, now + 1, bar)],
        tools=[_total(tool, sums) for tool, *sums in grouped(by_tool, totals.c.tool)],
        tenants=[_total(label[1:] if label else None, sums) for label, *sums in grouped("tenant", totals.c.tenant)],
    )


def expire(connection: Connection, before: int, most: int) -> int:
    known = [totals.c.hours.in_([1, 24]), totals.c.kind.in_(["tool", "tenant", "both"])]  # for the index
    old = select(*totals.c[tuple(_KEY)]).where(*known, totals.c.start < before - 24 * _HOUR).limit(most)
    return connection.execute(delete(totals).where(tuple_(*totals.primary_key).in_(old))).rowcount
