"""Connects, and brings the tables up to date."""

import os
from pathlib import Path
from secrets import token_hex
from typing import Any

from sqlalchemy import URL, Connection, Engine, column, create_engine, inspect, make_url, select, table
from sqlalchemy.event import listens_for
from sqlalchemy.exc import ArgumentError
from sqlalchemy.schema import CreateSchema

from toolpool_shared.errors import UsageError
from toolpool_shared.extras import needs_extra
from toolpool_shared.history.sql.locking import BUSY_SECONDS, write_alone
from toolpool_shared.history.sql.schema import REVISION, about, schema_of

_CONNECT_SECONDS = 3


def engine_for(address: str, namespace: str) -> Engine:
    """In PostgreSQL each namespace has a schema of its name. No error quotes what was being written."""
    if (path := address.removeprefix("sqlite:///")) == address:
        try:
            url = make_url(address)
        except (ArgumentError, ValueError):
            raise UsageError("TOOLPOOL_HISTORY is not a URL. Write a password's special characters as %XX.") from None
        with needs_extra("postgres"):
            return create_engine(
                url.set(drivername="postgresql+psycopg", query={"connect_timeout": str(_CONNECT_SECONDS), **url.query}),
                # Each search is planned for its own values, and PgBouncer has nothing to keep.
                connect_args={"prepare_threshold": None, "client_encoding": "utf8"},
                execution_options={"schema_translate_map": {None: namespace}},
                hide_parameters=True,
                pool_pre_ping=True,
            )
    engine = create_engine(
        URL.create("sqlite", database=path), connect_args={"timeout": BUSY_SECONDS}, hide_parameters=True
    )

    @listens_for(engine, "do_connect")
    def create_privately(*_: Any) -> None:
        if not os.path.exists(path):
            os.close(os.open(path, os.O_CREAT, 0o600))

    @listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        # Erased text is overwritten, and not only marked as free.
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON")

    return engine


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version", schema := schema_of(connection)):
        return None
    return connection.scalar(select(table("alembic_version", column("version_num"), schema=schema)))


def _migrate(connection: Connection, namespace: str) -> None:
    from alembic import command, config

    write_alone(connection)
    if int(_revision(connection) or 0) > int(REVISION):
        raise UsageError("A later release of toolpool has migrated the history. Upgrade to use it.")
    if (schema := schema_of(connection)) and not inspect(connection).has_schema(schema):
        connection.execute(CreateSchema(schema))
    options = config.Config(attributes={"connection": connection, "schema": schema})
    options.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(options, REVISION)
    if not connection.scalar(select(about.c.id)):
        connection.execute(about.insert().values(id=token_hex(8), namespace=namespace))


def identify(connection: Connection, namespace: str) -> str:
    """The id by which the ledger tells this database from another."""
    if _revision(connection) != REVISION:
        _migrate(connection, namespace)
    id, owner = connection.execute(select(about)).one()
    if owner != namespace:
        raise UsageError(f"TOOLPOOL_HISTORY names the history of the namespace {owner}. Give each its own file.")
    return str(id)
