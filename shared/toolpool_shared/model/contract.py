"""A tool as data: what workers publish to the catalogue, and all that an orchestrator knows of it."""

import hashlib
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

DEFAULT_KEY_TTL = 30 * 86_400
# What `key=` and `per=` can name besides arguments.
CALLER_FIELDS = ("caller.tenant", "caller.user")
PER_CALL = ("call",)

LimitKind = Literal["cap", "rate", "budget"]
Period = Literal["day", "week", "month"]


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class LimitRule(_Data):
    """A cap (`size` calls at once), a rate (`size` starts in `window` seconds) or a budget (`size` calls `every`)."""

    kind: LimitKind
    name: str
    size: int
    window: float = 0
    per: tuple[str, ...] = ()
    max_wait: float | None = None
    every: Period | None = None
    # What is counted in place of starts: an argument, or a label that begins with "#" and stands for a function.
    cost: str | None = None


class BreakerRule(_Data):
    """A breaker for each value of `per`. With `per=("call",)` that is a loop guard."""

    failures: int
    cooldown: float
    per: tuple[str, ...]


class CacheRule(_Data):
    """With no `per`, only the very same caller shares a result."""

    seconds: float
    per: tuple[str, ...] = ()


class SessionRule(_Data):
    """State on one worker for each tenant and value of `per`, of which a worker holds at `most` so many."""

    name: str
    per: tuple[str, ...]
    idle: float
    most: int


class Policy(_Data):
    """Who may run a tool, how often, and what happens when it is interrupted."""

    timeout: float = 60
    retries: int = 3
    limits: tuple[LimitRule, ...] = ()
    breaker: tuple[int, float] | None = None  # of the whole tool
    breakers: tuple[BreakerRule, ...] = ()
    cache: CacheRule | None = None
    effect: bool = False
    key: tuple[str, ...] = ()
    key_ttl: float | None = DEFAULT_KEY_TTL
    keeps_result: bool = False  # for all of `key_ttl`, which was given
    repeatable: bool = False
    retry_safe: bool = False
    reconcile: bool = False
    # The caller needs one role of each group. There are several groups only while workers disagree.
    roles: tuple[tuple[str, ...], ...] = ()
    guards: tuple[str, ...] = ()  # and filters, by name
    code: str | None = None  # the hash of the modules behind those, and behind its other hooks
    approval: Literal["never", "sometimes", "always"] = "never"
    approvals: int = 1  # how many people, unless a function says
    approval_timeout: float = 86_400
    # Like `roles`, for the person who decides.
    approvers: tuple[tuple[str, ...], ...] = ()
    redact: tuple[str, ...] = ()
    session: SessionRule | None = None

    def allows(self, roles: tuple[str, ...] | list[str]) -> bool:
        return all(any(role in roles for role in group) for group in self.roles)

    def stricter(self, other: "Policy") -> "Policy":
        """The policy that breaks neither: what holds during a rolling deploy."""
        effects = [policy for policy in (self, other) if policy.effect]
        ttls = [policy.key_ttl for policy in effects or (self,)]
        breakers = [policy.breaker for policy in (self, other) if policy.breaker]
        return Policy(
            timeout=min(self.timeout, other.timeout),
            retries=min(self.retries, other.retries),
            limits=tuple(dict.fromkeys(self.limits + other.limits)),
            breaker=min(breakers, default=None),
            breakers=tuple(dict.fromkeys(self.breakers + other.breakers)),
            cache=self.cache if self.cache == other.cache else None,
            effect=bool(effects),
            key=self.key or other.key,
            key_ttl=None if None in ttls else max(ttl or 0 for ttl in ttls),
            keeps_result=self.keeps_result or other.keeps_result,
            repeatable=bool(effects) and all(policy.repeatable for policy in effects),
            retry_safe=self.retry_safe and other.retry_safe,
            reconcile=self.reconcile or other.reconcile,
            roles=tuple(dict.fromkeys(self.roles + other.roles)),
            guards=tuple(dict.fromkeys(self.guards + other.guards)),
            code=self.code or other.code,
            approval=max(self.approval, other.approval, key=("never", "sometimes", "always").index),
            approvals=max(self.approvals, other.approvals),
            approval_timeout=min(self.approval_timeout, other.approval_timeout),
            approvers=tuple(dict.fromkeys(self.approvers + other.approvers)),
            redact=tuple(dict.fromkeys(self.redact + other.redact)),
            session=self.session or other.session,
        )


class Contract(_Data):
    """A tool's schema and policy, identified by hash."""

    name: str
    description: str
    parameters: dict[str, Any]
    output: dict[str, Any] | None = None
    version: str = "1"
    queue: str = "tools"
    aliases: dict[str, str] = {}
    defer: bool = False
    undo: str | None = None
    max_result: int = 16_000
    policy: Policy = Policy()
    # The schema as the tool's type reads it, where that is not `parameters`. No model sees it.
    accepts: dict[str, Any] | None = None
    # If it runs programs: patterns for the tools that they may call.
    runs: tuple[str, ...] = Field(default=(), exclude_if=lambda patterns: not patterns)

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]

    @cached_property
    def route(self) -> str:
        """Names the Celery queue of this tool and version."""
        return f"{self.queue}:{self.name}:{self.version}"
