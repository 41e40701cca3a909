"""The blocking read by which a Celery consumer takes messages."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic_core import from_json, to_json

from toolpool_shared.connection.blocking import BlockingLink
from toolpool_shared.ledger.attempts.exchange import Delivery, Rules
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.scripts import script
from toolpool_shared.telemetry.logs import log

# Calls in one fetch. With more, Redis and the callers stand idle while the worker gets through them, and then it does.
_HELPING = 64

Fetched = tuple[Delivery, dict[str, Any]]  # with the Celery message that stands for it


def _read(turn: list[bytes], token: str) -> Iterator[Fetched]:
    """A call whose record cannot be read is left out. Its lease runs out, and in the end it is `undeliverable`."""
    shared = None
    for at in range(2, len(turn), 4):
        route, encoded, spec, grant = turn[at : at + 4]
        try:
            head, secrets = shared = shared or (from_json(turn[0]), from_json(turn[1]) if turn[1] else None)
            message, granted = from_json(encoded), from_json(grant) if grant else None
            yield (
                Delivery(message["headers"]["id"], route.decode(), token, from_json(spec), head, secrets, granted),
                message,
            )
        except ValueError:
            log.error("record_unreadable", id=b"".join(re.findall(rb'"([0-9a-f]{28}-\d+)"', encoded)[:1]).decode())


class Fetcher:
    """Waits on one bell per crew, not on the queues, so that a thousand tools cost no more than ten."""

    def __init__(self, ledger: Ledger, worker: str, manifest: str, absorb: Callable[..., object]) -> None:
        """`absorb` has to get `Ledger.absorb` called on the ledger's own thread."""
        self._ledger = ledger
        self._link = BlockingLink(ledger.link)
        self._script = script("fetch", ledger.link.is_blind)
        self._worker = worker
        self._absorb = absorb
        self.manifest = manifest
        self.standing: Rules | None = None
        self._encoded: tuple[Rules | None, bytes] = None, b"}"  # the end of a request, for those standing asks
        self.most = _HELPING
        self._numbers = itertools.count()
        self._heard = 0
        self._unheard: list[str] = []

    def fetch(self, room: int, crews: Sequence[tuple[str, int, int, str]], wait: float) -> list[Fetched]:
        """`crews` holds each crew's name, its room, the fewest calls that are worth taking, and its lane."""
        number = next(self._numbers)
        token = f"{self._worker}.{number}"
        first = number % len(crews)  # Crews take turns at being served first.
        crews = [*crews[first:], *crews[:first]]
        bells = [f"{self._ledger.prefix}bell:{name}" for name in (self._worker, *(crew for crew, *_ in crews))]
        request = {"token": token, "lease": self._ledger.lease, "manifest": self.manifest, "crews": crews}
        request |= {"room": min(room, self.most), "heard": self._heard, "unheard": self._unheard}
        # Encoded once, since the calls of the last fetch wait for the GIL meanwhile.
        if (standing := self.standing) is not self._encoded[0]:
            self._encoded = standing, b"," + to_json(standing)[1:] if standing else b"}"
        encoded = to_json(request)[:-1] + self._encoded[1]
        # During an outage, only the first few that failed can have reached Redis.
        self._unheard = [*self._unheard[:8], token]
        committed, *turns = self._link.wait_then(bells, wait, self._script, [encoded])
        self._heard, due, notices, ended = from_json(committed)
        if due is not None or notices or ended:
            self._absorb(due, notices, ended)
        fetched = [one for turn in turns for one in _read(turn, token)]
        self._unheard = []
        return fetched

    def close(self) -> None:
        self._link.close()
