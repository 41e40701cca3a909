"""Gives a sandbox's process less of the processor than the worker."""

import os
from contextlib import suppress

import pydantic_monty as monty

_NICENESS = 10  # With more, a program would starve on a busy machine.


def lower_priority(session: monty.AsyncMontySession) -> None:
    """A program that spins, or is slow to check, must not slow the tools beside it."""
    if pid := session.worker_pid:
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PROCESS, pid, max(_NICENESS, os.getpriority(os.PRIO_PROCESS, pid)))
