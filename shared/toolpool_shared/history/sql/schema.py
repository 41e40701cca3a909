"""The tables as they are now. People query them, so docs/history.md describes them; `migrations` makes them."""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Connection,
    DateTime,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    column,
    table,
)
from sqlalchemy.dialects.postgresql import ARRAY

from toolpool_shared.model.records import digest

REVISION = "1"
# A call is counted under the first of these milliseconds that it took no more than.
BOUNDS = (10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000, 300_000)
# An id begins with a time. If that is more milliseconds than these from the turn's own, as with a program's step after
# a long wait, `astray_at` has the turn's.
SKEW = 600_000

_ASTRAY = column("astray_at").is_not(None)
_LONGEST_NAME = 200
_Id = Text().with_variant(Text(collation="C"), "postgresql")
_Time = DateTime(timezone=True)

metadata = MetaData()

about = Table("about", metadata, Column("id", Text, primary_key=True), Column("namespace", Text, nullable=False))

turns = Table(
    "turns",
    metadata,
    Column("batch_id", _Id, primary_key=True),
    Column("edition", BigInteger, nullable=False, index=True),
    Column("head", Text, nullable=False),
    Column("meta", Text, nullable=False),
    Column("events", Text, nullable=False),
    Column("astray_at", BigInteger),
    Index("ix_turns_astray_at", "astray_at", "batch_id", postgresql_where=_ASTRAY, sqlite_where=_ASTRAY),
)

calls = Table(
    "calls",
    metadata,
    Column("batch_id", _Id, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("id", _Id, nullable=False, index=True),
    Column("parent_id", _Id),
    Column("created_at", _Time, nullable=False),
    Column("milliseconds", BigInteger, nullable=False),
    Column("tenant", Text),
    Column("user_id", Text),
    Column("turn", Text),
    Column("tool", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("request", Text, nullable=False),
    Column("record", Text, nullable=False),
    Column("answer", Text),
    Column("first_answer", Text),
    Column("traceback", Text),
    Column("object", Text),
    Column("words", JSON().with_variant(ARRAY(Integer), "postgresql"), nullable=False),
    # With the columns at their end, a further filter needs no look at the rows.
    Index("ix_calls_tenant", "tenant", "batch_id", "position", "tool", "status"),
    Index("ix_calls_tool", "tool", "batch_id", "position", "status"),
    Index("ix_calls_status", "status", "batch_id", "position"),
    *(
        Index(f"ix_calls_{name}", name, "batch_id", "position", *more, postgresql_where=known, sqlite_where=known)
        for name, *more in (["parent_id"], ["user_id", "tool", "status"], ["turn"], ["object"])
        for known in [column(name).is_not(None)]
    ),
)

# SQLite has no index for arrays, so triggers keep this one.
words = table("words", column("word"), column("batch_id"), column("position"))

changes = Table(
    "changes",
    metadata,
    Column("at", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("tenant", Text),
    Column("call_id", _Id),
    Column("change", Text, nullable=False),
    Index("ix_changes_tenant", "tenant", "at", "number"),
)

totals = Table(
    "totals",
    metadata,
    Column("hours", Integer, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("tenant", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("tool", Text, primary_key=True),
    *(Column(name, BigInteger, nullable=False) for name in ("calls", "failures", "milliseconds")),
    *(Column(f"within_{bound}", BigInteger, nullable=False) for bound in BOUNDS),
    Index("ix_totals_start", "hours", "kind", "start"),
)


def schema_of(connection: Connection) -> str | None:
    """None in SQLite."""
    schema: str | None = connection.get_execution_options().get("schema_translate_map", {}).get(None)
    return schema


def name(text: str | None) -> str | None:
    """A user's text as an indexed column can hold it: not too long, and with no NUL."""
    if text is None or (len(text) <= _LONGEST_NAME and "\0" not in text):
        return text
    return text[:_LONGEST_NAME].replace("\0", " ") + "…" + digest(text)


def utc(moment: datetime) -> datetime:
    """SQLite drops the zone."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
