"""A quick type check. A new session spends 20 ms on Python's own types first, and this one has them already."""

import textwrap
from contextlib import suppress

import pydantic_monty as monty

from toolpool.programs.priority import lower_priority

# The first line fails, so that nothing runs and the session remembers nothing of the program.
_OPENING = "1 // int('0')\nfrom typing import TYPE_CHECKING\nif TYPE_CHECKING:\n"
_MOST_USES = 500  # It grows a little with each.


class Screen:
    """It is stricter than the real check, as about a variable that has a tool's name. So it can only pass a program."""

    def __init__(self) -> None:
        self._session: monty.AsyncMontySession | None = None
        self._uses = 0
        self._is_busy = False

    async def passes(self, processes: monty.AsyncMonty, stubs: str, source: str) -> bool:
        """There is one session, for which no program waits."""
        if self._is_busy:
            return False
        self._is_busy, is_sound = True, False
        try:
            self._session = self._session or await processes.checkout(type_check=True).__aenter__()
            lower_priority(self._session)
            await self._session.feed_run(f"{_OPENING}{textwrap.indent(stubs, '  ')}\n{source}")
        except monty.MontyError as error:
            is_sound = isinstance(error, monty.MontyTypingError | monty.MontyRuntimeError)
            return isinstance(error, monty.MontyRuntimeError) and isinstance(error.exception(), ZeroDivisionError)
        finally:
            self._is_busy, self._uses = False, self._uses + 1
            if (session := self._session) and not (is_sound and self._uses % _MOST_USES):
                self._session = None
                with suppress(monty.MontyError):
                    await session.__aexit__(None, None, None)
        return False
