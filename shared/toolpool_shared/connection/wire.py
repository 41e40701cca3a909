"""One connection, which is given up on when it is silent, and not while it is moving bytes."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from redis import exceptions
from redis.asyncio.connection import DefaultParser

from toolpool_shared.connection.commands import Command, pack

_CHUNK = 2**18
# Buffers on the way take this much at once, and then empty unseen. They get the time that a slow link needs for it.
_BUFFERED = 8 * 2**20
_SLOW_LINK = 500_000  # bytes a second
REDIRECTIONS = (exceptions.MovedError, exceptions.AskError, exceptions.TryAgainError, exceptions.ClusterDownError)
_PASSING = (
    *("BUSY", "MASTERDOWN", "UNBLOCKED", "MISCONF", "NOREPLICAS", "READONLY", "LOADING", "OOM"),
    *("WAIT cannot be used with replica", "WAITAOF cannot be used"),
)


def _uncopied(command: Command) -> list[Any]:
    """redis-py sends a view as it is. hiredis would copy the bytes three times, and hold the GIL meanwhile."""
    return [memoryview(one) if type(one) is bytes and len(one) > _CHUNK else one for one in command]


def may_pass(error: BaseException) -> bool:
    """Whether trying again could help."""
    if isinstance(error, REDIRECTIONS):
        return True
    if isinstance(error, exceptions.ResponseError):
        passing = exceptions.ReadOnlyError | exceptions.OutOfMemoryError | exceptions.MasterDownError
        return isinstance(error, passing) or str(error).startswith(_PASSING)
    return isinstance(
        error, exceptions.ConnectionError | exceptions.TimeoutError | exceptions.InvalidResponse | OSError
    )


class _Parser(DefaultParser):  # type: ignore[misc,valid-type]
    on_bytes: Callable[[], None]

    async def read_from_socket(self) -> None:
        await super().read_from_socket()
        self.on_bytes()


class Wire:
    """It connects on first use, and any error disconnects it."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        self._connection = pool.make_connection()
        self._connection.set_parser(self._parser)
        self._timeout: asyncio.Timeout | None = None
        self._silence = self._moved = 0.0

    @property
    def idle_for(self) -> float:
        return asyncio.get_running_loop().time() - self._moved

    def _parser(self, socket_read_size: int) -> _Parser:
        parser = _Parser(socket_read_size)
        parser.on_bytes = self._note_movement
        return parser

    async def exchange(
        self, commands: Sequence[Command], silence: float, optional: Sequence[Command] = ()
    ) -> list[Any]:
        """Raises `TimeoutError` once nothing has moved for `silence` seconds.

        The `optional` commands come last. Where Redis refuses one of them, the error is its reply.
        """
        connection, every = self._connection, [*commands, *optional]
        has_large = any(type(one) is bytes and len(one) > _CHUNK for command in commands for one in command)
        pieces = connection.pack_commands(map(_uncopied, every)) if has_large else pack(every)
        self._silence, self._moved = silence, asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(silence) as self._timeout:
                if not connection.is_connected:
                    await connection.connect()
                if has_large or len(pieces[0]) > _CHUNK // 4:
                    await self._send_large(pieces, silence)
                else:
                    await connection.send_packed_command(pieces, check_health=False)
                replies = [await connection.read_response() for _ in commands]
                for _ in optional:
                    try:
                        replies.append(await connection.read_response())
                    except exceptions.ResponseError as error:
                        replies.append(error)
                return replies
        except BaseException:
            await self.close()
            raise
        finally:
            self._timeout = None

    async def _send_large(self, pieces: list[bytes], silence: float) -> None:
        sent = 0
        for chunk in (memoryview(one)[at : at + _CHUNK] for one in pieces for at in range(0, len(one), _CHUNK)):
            sent += len(chunk)
            self._allow(silence + min(sent, _BUFFERED) / _SLOW_LINK)
            await self._connection.send_packed_command([chunk], check_health=False)

    def _note_movement(self) -> None:
        if asyncio.get_running_loop().time() - self._moved > self._silence / 10:
            self._allow(self._silence)

    def _allow(self, seconds: float) -> None:
        if self._timeout and not self._timeout.expired():
            self._moved = asyncio.get_running_loop().time()
            self._timeout.reschedule(self._moved + seconds)

    def give_up(self) -> None:
        """Ends the exchange that is under way, as if it had timed out."""
        self._allow(0)
        self._timeout = None

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)
