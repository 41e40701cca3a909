"""From a model's calls to a turn that the ledger can take: look up, repair, validate, and give effects their keys."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from pydantic_core import from_json, to_json

from toolpool.engine import builtin_tools
from toolpool.engine.catalogue import Catalogue, Entry
from toolpool.engine.history.reader import WholeReader
from toolpool.engine.keying import Keying, NamedRun, call_name
from toolpool.formats import RawCall
from toolpool.signatures import may_hold_redacted
from toolpool_shared.arguments import clean_name, suggest
from toolpool_shared.errors import InvalidArguments, UsageError
from toolpool_shared.ledger.client import Ledger
from toolpool_shared.ledger.effects.identity import Scope, scope_of
from toolpool_shared.ledger.sessions import session_id
from toolpool_shared.model.answers import DEFAULT_MAX_RESULT, denied_by_roles, explain
from toolpool_shared.model.context import Caller
from toolpool_shared.model.contract import Policy
from toolpool_shared.model.family import Lineage
from toolpool_shared.model.options import require_count, require_seconds
from toolpool_shared.model.records import Head, Plan, Priority, Spec, new_batch_id
from toolpool_shared.model.results import Status
from toolpool_shared.model.sealed import WITHHELD, quotes, quoting, seal_spec
from toolpool_shared.redaction import MASK, Hidden, shown_briefly
from toolpool_shared.telemetry.logs import log
from toolpool_shared.text import clean_text, printable

_MAX_KEPT = 2000  # characters of a refused call's arguments, kept for the audit trail
_MAX_NAME = 200
_PRIORITIES = get_args(Priority)
UNFINISHED = "The call was not run, because the response broke off before its end. Send it again."


class _Default(int):
    """Can be told from the same number that someone has passed."""


# Inside a tool, these two defaults stand for its own call's.
NOBODY = Caller()
DEFAULT_DEADLINE = _Default(300)


def require_priority(priority: object) -> None:
    if priority not in _PRIORITIES:
        raise UsageError(f'priority= is "high", "normal" or "low", not {priority!r}.')


@dataclass(slots=True)
class Request:
    """The arguments of `run` and `submit`."""

    format: str
    calls: list[RawCall]
    turn: str | None
    caller: Caller
    deadline: float | None
    max_parallel: int | None
    on_approval: Literal["wait", "pending"]
    priority: Priority = "normal"
    chord: bytes | None = None
    # Given a name for an effect's tool and arguments, its scope in place of the turn.
    scope: Callable[[str], Scope] | None = None
    run: NamedRun | None = None
    id: str = field(default_factory=new_batch_id)
    # For the parts of a streamed turn: whether only reads may run, and the traceparent whose trace they share.
    reads_only: bool = False
    trace: str | None = None
    parent: Lineage | None = None
    asked: str | None = None  # the hash of its calls, if its parent finds it again by its place
    nameless: bool = False  # its parent could not be recognised if it were sent again, and so neither could it
    hidden: Hidden | None = None  # its parent's secrets and redacted arguments
    # As a framework names its calls. A parent that runs again gets other names from it.
    framework_scope: Scope | None = None

    def __post_init__(self) -> None:
        if self.turn is not None and not (isinstance(self.turn, str) and self.turn):
            raise UsageError(f"turn= takes text that names this step of the conversation, not {self.turn!r}.")
        if not isinstance(self.caller, Caller):
            raise UsageError(f"caller= takes a Caller, not {type(self.caller).__name__}.")
        if self.deadline is not None:
            require_seconds("deadline", self.deadline)
        if self.max_parallel is not None:
            require_count("max_parallel", self.max_parallel)
        require_priority(self.priority)
        if self.on_approval not in ("wait", "pending"):
            raise UsageError(f'on_approval= is "wait" or "pending", not {self.on_approval!r}.')

    def head(self, trace: str, traced: bool) -> Head:
        caller = self.caller
        fields = {"turn": self.turn, "tenant": caller.tenant, "user": caller.user}
        fields |= {"roles": caller.roles or None, "data": caller.data or None, "traced": traced or None}  # type: ignore[dict-item]
        head: Any = {name: value for name, value in fields.items() if value is not None}
        try:
            if caller.data or caller.secrets:
                # Workers read it inside a reply that holds other turns too, so it has to leave room.
                from_json(b"[" * 130 + to_json([head, caller.secrets]) + b"]" * 130)
            else:
                to_json(head)
        except ValueError:
            # The error would quote the value, which may be a secret.
            raise UsageError(
                "turn=, and a Caller's fields, data and secrets, must be JSON data, 64 levels deep at most."
            ) from None
        if parent := self.parent:
            kin = {"parent": parent.id, "depth": parent.depth + 1, "sessions": parent.sessions, "asked": self.asked}
            head |= {name: value for name, value in kin.items() if value}
        # Up to the span's id, a traceparent names its trace.
        head["format"], head["trace"] = self.format, self.trace[:36] + trace[36:] if self.trace else trace
        return head  # type: ignore[no-any-return]


def is_read(policy: Policy) -> bool:
    """Whether a call may run before anyone knows that the model means it."""
    return not (policy.effect or policy.session) and policy.approval == "never"


def _kept(arguments: object) -> Any:
    """What can be stored of arguments that may be anything."""
    if isinstance(arguments, str):
        return clean_text(arguments[:_MAX_KEPT])
    try:
        text = to_json(arguments, inf_nan_mode="strings").decode()
    except ValueError:
        return None
    return arguments if len(text) <= _MAX_KEPT and text.count("[") + text.count("{") < 100 else text[:_MAX_KEPT]


class Planner:
    """Plans one turn. `warned` holds the warnings about tools that were already logged."""

    def __init__(
        self, request: Request, head: Head, catalogue: Catalogue, ledger: Ledger, reader: WholeReader, warned: set[str]
    ) -> None:
        self._caller = request.caller
        self._calls = request.calls
        self._ledger = ledger
        self._reader = reader
        self._reads_only = request.reads_only
        self._nameless = request.nameless
        self._hidden = request.hidden if ledger.seal else None  # With no key, only a callback's URL is hidden.
        self._child_scope = request.scope if request.parent else None
        self._catalogue = catalogue
        self._warned = warned
        self._suggestions_left = 50  # Each costs a pass over every name.
        self._unserved: dict[str, Entry | None] = {}
        self._plan = Plan(
            request.id,
            head,
            catalogue.revision,
            secrets=ledger.seal.close(request.caller.secrets) if request.caller.secrets else None,
            chord=request.chord,
            deadline=request.deadline,
            max_parallel=request.max_parallel,
            priority=request.priority,
            pending=request.on_approval == "pending",
        )
        self._keying = Keying(ledger, self._plan, request, catalogue.salt)

    async def plan(self) -> Plan:
        await self._keying.begin()
        for call in self._calls:
            name = call.name if call.name in self._catalogue.versions else clean_text(clean_name(call.name)[:_MAX_NAME])
            spec: Spec = {
                "id": clean_text(call.id) if isinstance(call.id, str) else call.id,
                "tool": name,
                "arguments": None,
            }
            if name != call.name:
                spec["sent_as"] = clean_text(call.name[:_MAX_NAME])
            if call.echo:
                spec["echo"] = call.echo
            entry, state = self._catalogue.find(name, self._caller), dict[str, Any]()
            try:
                answer = self._route(call, spec, entry) if entry else await self._answer(call, spec)
            except InvalidArguments as error:
                answer = Status.INVALID_ARGUMENTS, {"text": str(error)}
            if entry and not answer:
                state["tool"], state["route"] = name, entry.contract.route
                if rule := entry.policy.session:
                    state["session"] = session_id(
                        rule, entry.checker, spec["arguments"], self._plan.head, self._ledger.hashing
                    )
            else:
                assert answer
                # A name that a model made up must not become a label.
                if name in self._catalogue.remembered or name in builtin_tools.BUILT_IN:
                    state["tool"] = name
                state["refusal"], spec["body"] = answer
            if "effect" in spec:
                state["effect"], state["noted"] = (
                    self._keying.effects[-1],
                    shown_briefly(spec["arguments"], spec.get("redact", ())),
                )
            if answer:
                self._keep_refused(call, spec, answer[0], known=bool(entry) or name in builtin_tools.BUILT_IN)
            elif "redact" in spec:
                spec = seal_spec(spec, self._ledger.seal)
            self._plan.specs.append(spec)
            self._plan.calls.append(state)
        await self._keying.finish()
        return self._plan

    def _keep_refused(self, call: RawCall, spec: Spec, refusal: Status, *, known: bool) -> None:
        """The arguments are as the model spelled them, so any of them may be a redacted one."""
        if self._hidden and quotes(repr(call.arguments).encode(errors="replace"), self._hidden):
            spec.setdefault("redact", [])
        hidden = "redact" in spec or (not known and self._catalogue.may_redact)
        spec["arguments"] = MASK if hidden else _kept(call.arguments)
        if "redact" in spec and refusal is Status.INVALID_ARGUMENTS:
            spec["body"] = {"text": WITHHELD, "sealed": self._ledger.seal.close(spec["body"])}

    def _route(self, call: RawCall, spec: Spec, entry: Entry) -> builtin_tools.Answer | None:
        spec["contracts"] = entry.hashes
        if entry.policy.redact:
            spec["redact"] = list(entry.policy.redact)
        elif entry.contract.runs and may_hold_redacted(
            str(call.arguments), entry.contract, self._catalogue.contracts.values()
        ):
            spec["redact"] = ["code"]
        if entry.policy.roles and not entry.policy.allows(self._caller.roles):
            return Status.DENIED, {"text": denied_by_roles(spec["tool"])}
        if call.refusal:
            return call.refusal[0], {"text": clean_text(call.refusal[1])}
        if self._reads_only and not is_read(entry.policy):
            return Status.INVALID_ARGUMENTS, {"text": UNFINISHED}
        spec["arguments"], repairs = entry.checker.check(call.arguments)
        if self._hidden and (passed_on := quoting(spec["arguments"], self._hidden)):
            spec["redact"] = list(dict.fromkeys((*spec.get("redact", ()), *passed_on)))
        if repairs or "sent_as" in spec:
            spec["repairs"] = [*repairs, *(["name"] if "sent_as" in spec else [])]
        if entry.contract.max_result != DEFAULT_MAX_RESULT:
            spec["max_result"] = entry.contract.max_result
        if entry.policy.effect:
            self._keying.add(call, spec, entry)
            self._check_deadline(spec["tool"], entry.policy.timeout)
        # A read's children may be effects, which neither a resend nor its parent's next attempt must repeat.
        elif self._nameless:
            spec["nameless"] = True
        elif self._child_scope:
            spec["scope"] = (*self._child_scope(call_name(spec, entry)), 0)
        elif call.response_id or call.from_model:
            scope = scope_of(self._plan.head, self._plan.id, spec["tool"], spec["id"], call.response_id)
            if scope[0] == "response":
                spec["scope"] = (*scope, 0)
            elif scope[0] == "submission" and call.from_model:
                spec["nameless"] = True
        return None

    def _check_deadline(self, name: str, timeout: float) -> None:
        deadline = self._plan.deadline
        if deadline is not None and deadline < timeout and f"{name} deadline" not in self._warned:
            self._warned.add(f"{name} deadline")
            cure = "A run that outlasts the turn is answered outcome_unknown. Raise deadline=, or lower timeout=."
            log.warning(
                "deadline_shorter_than_effect_timeout", tool=name, deadline=deadline, timeout=timeout, cure=cure
            )

    async def _identify_unserved(self, call: RawCall, spec: Spec) -> None:
        """The call may be an effect that is sent again, so the ledger has to look at its key before it says no."""
        name = spec["tool"]
        if name not in self._unserved:
            hash = await self._reader.latest_contract(name)
            contract = (await self._reader.contracts([hash])).get(hash) if hash else None
            self._unserved[name] = Entry(contract, contract.policy, [hash], live=False) if hash and contract else None
        if (entry := self._unserved[name]) and entry.policy.effect:
            with suppress(InvalidArguments):
                self._route(call, spec, entry)

    async def _answer(self, call: RawCall, spec: Spec) -> builtin_tools.Answer:
        """For a name that no worker serves."""
        name, catalogue = spec["tool"], self._catalogue
        if call.refusal:
            return call.refusal[0], {"text": clean_text(call.refusal[1])}
        if name in builtin_tools.BUILT_IN:
            arguments, _ = builtin_tools.checker_of(name).check(call.arguments)
            if name == builtin_tools.SEARCH_TOOLS.name:
                return builtin_tools.search_tools(arguments, catalogue, self._caller)
            return await builtin_tools.read_result(
                arguments, self._reader, catalogue, self._caller, self._plan.head.get("who")
            )
        if name in catalogue.remembered:
            await self._identify_unserved(call, spec)
            return Status.UNAVAILABLE, {"text": explain(name, {"status": "unavailable", "why": "unserved"})}
        return Status.UNKNOWN_TOOL, {"text": f'There is no tool named "{printable(name[:80])}". {self._advice(name)}'}

    @cached_property
    def _usable(self) -> list[str]:
        return [contract.name for contract in self._catalogue.usable(self._caller)]

    def _advice(self, name: str) -> str:
        self._suggestions_left -= 1
        if self._suggestions_left >= 0 and (near := suggest(name, self._usable)):
            return f"Did you mean {' or '.join(near)}?"
        if not self._catalogue.versions:
            return "No worker is serving any tool."
        return f"The tools are: {', '.join(self._usable)}." if 0 < len(self._usable) <= 20 else "Use one of your tools."
