"""One writer at a time. One that is frozen or cut off does not hold the others up for good."""

import time
from zlib import crc32

from sqlalchemy import Connection, text

from toolpool_shared.history.sql.schema import schema_of

BUSY_SECONDS = 20
_LOOK_SECONDS = 0.1

# PostgreSQL ends a writer that is silent between statements, but has no timeout for one that stops within a COPY.
_TRY = text(
    "SELECT pg_try_advisory_xact_lock(:key), pg_stat_clear_snapshot(),"
    f" set_config('idle_in_transaction_session_timeout', '{BUSY_SECONDS}s', true)"
)
_AWAITED = text(
    "SELECT pid, state_change, bytes_processed"
    " FROM pg_locks JOIN pg_stat_activity activity USING (pid) LEFT JOIN pg_stat_progress_copy USING (pid)"
    " WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = (0, :key, 1)"
    " AND activity.datname = current_database() AND wait_event_type = 'Client'"
)
_END = text("SELECT pg_terminate_backend(:pid)")


def write_alone(connection: Connection) -> None:
    """Begins a transaction beside which no other writes."""
    if not (schema := schema_of(connection)):
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return
    lock, seen, since = {"key": crc32(f"toolpool {schema}".encode())}, None, 0.0
    while not connection.scalar(_TRY, lock):
        # How far the holder has come, if the server is waiting for it. One that is only slow is left alone.
        if (holder := connection.execute(_AWAITED, lock).first()) != seen:
            seen, since = holder, time.monotonic()
        elif holder and time.monotonic() - since > BUSY_SECONDS:
            connection.execute(_END, {"pid": holder.pid})
        time.sleep(_LOOK_SECONDS)
