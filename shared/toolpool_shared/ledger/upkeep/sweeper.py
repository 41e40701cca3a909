"""Runs the sweep on time, and sends the chord bodies that it finds due."""

import asyncio
import base64
import math
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import from_json, to_json

from toolpool_shared.connection import broker
from toolpool_shared.errors import NotFound, RedisUnavailable
from toolpool_shared.ledger import turns
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.records.reader import Reader
from toolpool_shared.loop_thread import start_task
from toolpool_shared.telemetry.logs import log

_INTERVAL = 0.25
_RELAY_SECONDS, _RELAY_AGAIN_SECONDS = 60, 2


def _escaped(value: Any) -> Any:
    """kombu takes an object with exactly these two keys for one of its own types, so such an object gets a third."""
    if isinstance(value, dict):
        marked = {"__literal__": True} if value.keys() == {"__type__", "__value__"} else {}
        return {name: _escaped(item) for name, item in value.items()} | marked
    return list(map(_escaped, value)) if isinstance(value, list) else value


def fill_in(message: dict[str, Any], argument: Any) -> None:
    """Gives the message of a `then=` its first argument."""
    body = from_json(base64.b64decode(message["body"]))
    body[0][0] = _escaped(argument)
    message["body"] = base64.b64encode(to_json(body)).decode()


class Sweeper:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._reader = Reader(ledger)
        self._due = math.inf
        self._alarm: asyncio.TimerHandle | None = None
        self._rung = asyncio.Event()
        self._relays: set[asyncio.Task[None]] = set()
        ledger.on_due = self._sweep_in

    def _sweep_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + min(seconds, _INTERVAL)
        if due < self._due:
            if self._alarm:
                self._alarm.cancel()
            self._due, self._alarm = due, loop.call_at(due, self._rung.set)

    async def step(self) -> None:
        """Waits until a timer falls due or the interval has passed, and sweeps."""
        self._sweep_in(_INTERVAL)
        await self._rung.wait()
        self._rung.clear()
        self._due = math.inf
        await self.sweep()

    async def sweep(self) -> None:
        request = {"takes_spans": self._ledger.in_worker and self._ledger.tracing.enabled}
        for batch_id in (await self._ledger.change("sweep", request))[0].get("chords", ()):
            try:
                await self._send_chord(batch_id)
            except NotFound:
                continue
            except (ValueError, TypeError, LookupError) as error:
                log.error("chord_set_aside", batch_id=batch_id, error=repr(error))
                await turns.send_chord(self._ledger, batch_id, [], b"")

    async def _send_chord(self, batch_id: str) -> None:
        turn, _ = await self._reader.find(batch_id, "batch")
        chord = await self._reader.chord(turn)
        # After a failover, the new master may not have all the answers yet.
        if chord is None or turn.meta["open"]:
            return
        message = chord["message"]
        for header, seconds in chord.get("delays", {}).items():
            message["headers"][header] = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        if not chord["immutable"]:
            _, results = await self._reader.results(turn, masked=True)  # A broker holds its messages in clear.
            fill_in(message, [result.model_dump(mode="json") for result in results])
        if "relayed" in chord:
            return start_task(self._relays, self._relay(batch_id, message, chord["relayed"]))
        await turns.send_chord(self._ledger, batch_id, chord["queues"], to_json(message))
        log.debug("chord_sent", batch_id=batch_id)

    async def _relay(self, batch_id: str, message: dict[str, Any], queues: list[str]) -> None:
        """Apart from the sweep, which a slow broker must not hold up. If this process dies, another sends it again."""
        ledger = self._ledger
        with suppress(RedisUnavailable):
            if not await turns.hold_chord(ledger, batch_id, _RELAY_SECONDS):
                return
            try:
                await asyncio.to_thread(broker.publish, ledger.settings, message, queues)
            except Exception as error:
                log.error("chord_not_sent", batch_id=batch_id, error=repr(error))
                await turns.hold_chord(ledger, batch_id, _RELAY_AGAIN_SECONDS)
            else:
                await turns.send_chord(ledger, batch_id, [], b"")
