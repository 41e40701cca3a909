"""Writes many rows at little cost to this process, which is a worker."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from pydantic_core import to_json
from sqlalchemy import JSON, Connection, Integer, Table, Text, any_, bindparam, cast, column, func, select
from sqlalchemy.dialects import postgresql, sqlite

from toolpool_shared.history.sql.schema import schema_of

Rows = Sequence[Sequence[Any]]  # in the order of the table's columns


def _named(table: Table, rows: Rows) -> list[dict[str, Any]]:
    names = list(map(str, table.c.keys()))  # `to_json` is slow with SQLAlchemy's own kind of text.
    return [dict(zip(names, row, strict=True)) for row in rows]


def among(connection: Connection, id: Any, ids: Iterable[str]) -> Any:
    """For psycopg, one parameter costs far less than hundreds."""
    return id == any_(func.string_to_array(",".join(ids), ",")) if schema_of(connection) else id.in_(ids)


def insert(connection: Connection, table: Table, rows: Iterable[Sequence[Any]]) -> None:
    """Each value is text or an integer, as the database reads it."""
    names = table.c.keys()
    if schema := schema_of(connection):
        statement = f'COPY "{schema}".{table.name} ({", ".join(names)}) FROM STDIN'
        with connection.connection.cursor() as cursor, cursor.copy(statement) as copy:  # type: ignore[attr-defined]
            copy.set_types(["int8" if isinstance(one.type, Integer) else "text" for one in table.c])  # No guessing.
            for row in rows:
                copy.write_row(row)
    elif listed := list(rows):
        connection.exec_driver_sql(f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(names))})", listed)


@cache
def _upsert(table: Table, adding: tuple[str, ...], replacing: tuple[str, ...], *, from_json: bool) -> Any:
    """It takes longer to build than to run."""
    statement: Any = sqlite.insert(table)
    if from_json:
        records = func.json_to_recordset(cast(bindparam("rows", type_=Text), JSON))
        source = records.table_valued(*(column(one.name, type(one.type)) for one in table.c))
        statement = postgresql.insert(table).from_select(table.c.keys(), select(source.render_derived(with_types=True)))
    new = statement.excluded
    if update := {name: table.c[name] + new[name] for name in adding} | {name: new[name] for name in replacing}:
        return statement.on_conflict_do_update(index_elements=table.primary_key, set_=update)
    return statement.on_conflict_do_nothing()


def upsert(
    connection: Connection, table: Table, rows: Rows, *, adding: tuple[str, ...] = (), replacing: tuple[str, ...] = ()
) -> None:
    """A row that is there already changes only in these columns."""
    if named := _named(table, rows):
        statement = _upsert(table, adding, replacing, from_json=(from_json := bool(schema_of(connection))))
        connection.execute(statement, {"rows": to_json(named).decode()} if from_json else named)
