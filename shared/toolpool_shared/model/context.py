"""Who is calling, and what a running tool can see of its call."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from toolpool_shared.errors import UsageError
from toolpool_shared.redaction import Hidden


def _revealed(secrets: Mapping[str, Any]) -> dict[str, Any]:
    """pydantic's secret types would reach the tool as asterisks."""
    return {name: one.get_secret_value() if hasattr(one, "get_secret_value") else one for name, one in secrets.items()}


@dataclass(frozen=True, init=False)
class Caller:
    """On whose behalf a turn runs. It comes from your application, never from the model.

    `data` is stored and shown. `secrets` are never shown, logged or traced, and are deleted when the turn's
    calls have ended. Neither is part of an idempotency key.
    """

    tenant: str | None
    user: str | None
    roles: tuple[str, ...]
    data: dict[str, Any] = field(hash=False)
    secrets: dict[str, Any] = field(repr=False, hash=False)

    def __init__(
        self,
        tenant: str | None = None,
        user: str | None = None,
        roles: Iterable[str] = (),
        data: Mapping[str, Any] | None = None,
        secrets: Mapping[str, Any] | None = None,
    ) -> None:
        roles = (roles,) if isinstance(roles, str) else tuple(roles)
        for name, text in (("tenant", tenant), ("user", user), *(("role", role) for role in roles)):
            if text is not None and not isinstance(text, str):
                raise UsageError(f"A Caller's {name} is a string, not {type(text).__name__}. Pass str(...).")
        for name, mapping in (("data", data), ("secrets", secrets)):
            if mapping is not None and not isinstance(mapping, Mapping):
                raise UsageError(f"A Caller's {name} is a dict, not {type(mapping).__name__}.")
        vars(self).update(
            tenant=tenant, user=user, roles=roles, data=dict(data or {}), secrets=_revealed(secrets or {})
        )

    @classmethod
    def _stored(cls, head: Mapping[str, Any], secrets: Mapping[str, Any] | None) -> "Caller":
        """Made for every call, from a turn whose pool has checked its fields."""
        caller, get = object.__new__(cls), head.get
        roles, data = tuple(get("roles", ())), {**get("data", {})}
        vars(caller).update(tenant=get("tenant"), user=get("user"), roles=roles, data=data, secrets={**(secrets or {})})
        return caller


ProgressSink = Callable[[str, float | None, float | None], None]


class _Reachable(Protocol):
    def callback_url(self) -> str: ...


@dataclass(slots=True)
class Context:
    """Given to any tool parameter annotated with it. The model never sees that parameter."""

    call_id: str
    caller: Caller
    attempt: int = 1
    idempotency_key: str | None = None
    cancelled: bool = False
    state: Any = None
    tool: str = ""
    _on_progress: ProgressSink | None = field(default=None, repr=False)
    approved_by: str | None = None
    _hidden: Hidden | None = field(default=None, repr=False)  # its secrets and redacted arguments
    session: Any = field(default=None, repr=False)
    _call: _Reachable | None = field(default=None, repr=False)
    _of_children: dict[str, str] | None = field(default=None, repr=False)  # their redacted values, with the masks

    def _learn(self, values: dict[str, str] | None) -> None:
        if values:  # A new dict, since another thread may be going through the old one.
            self._of_children = {**(self._of_children or {}), **values}

    @property
    def _quotable(self) -> Hidden | None:
        """What its result and its errors must not show."""
        return Hidden(self._of_children) | self._hidden if self._of_children else self._hidden

    @property
    def callback_url(self) -> str:
        """Where a POST completes this call, once the tool has returned `Later`. Whoever has it can do that."""
        return self._call.callback_url() if self._call else f"https://toolpool.invalid/v1/callbacks/{self.call_id}"

    def progress(self, message: str, done: float | None = None, total: float | None = None) -> None:
        """Tell whoever reads `Batch.events` how far the call has come. It never blocks."""
        if self._on_progress is not None:
            self._on_progress(message, done, total)
