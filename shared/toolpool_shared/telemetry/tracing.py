"""Spans: one per turn, one per call, and below a call that was not straightforward, one per phase.

A call can end in any process, long after its attempts began in others. So its span's id is derived from the turn's,
a tool's own spans name that id as their parent, and whoever ends the call records the span.

A provider that is not built on the SDK's, such as Logfire's, chooses its own ids. There, an attempt that does not end
its call leaves a span of its own.
"""

import sys
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, StatusCode, TraceFlags
from pydantic_core import to_json

from toolpool_shared import __version__
from toolpool_shared.model.records import Head, Plan, Spec, index_of
from toolpool_shared.model.stored import read_steps
from toolpool_shared.redaction import MASK, conceal_data, redact
from toolpool_shared.telemetry.propagation import is_made_up, random_span_id, turn_context

if TYPE_CHECKING:
    from toolpool_shared.telemetry.steering import Steering

_MAX_CONTENT = 16_000
_NOTABLE_WAIT_MS = 100
_WAITS = {"retry": "waiting to retry", "key": "waiting for duplicate", "reconcile": "waiting to reconcile"}


def span_id_of(parent: str, call_id: str | None) -> int:
    """The id of a call's span, or with None that of the turn's."""
    number = index_of(call_id) + 1 if call_id else 0
    return (int(parent[36:52], 16) + number * 0x9E3779B97F4A7C15) % 2**64


def _model_id(call_id: str, spec: Spec) -> str:
    return call_id if spec["id"] is None else str(spec["id"])


def call_attributes(call_id: str, spec: Spec) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": spec["tool"],
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": _model_id(call_id, spec),
        "toolpool.call.id": call_id,
    }


def outcome_attributes(verdict: dict[str, Any], queued: float) -> dict[str, Any]:
    attributes = {"toolpool.status": verdict["status"], "toolpool.attempts": verdict.get("attempts", 0)}
    attributes["toolpool.queued_seconds"] = queued
    if verdict.get("replayed"):
        attributes["toolpool.replayed"] = True
    if verdict["status"] != "ok":
        attributes["error.type"] = verdict["status"]
    return attributes


class PlainCall(NamedTuple):
    """All that the span says of a call that ran once, went well, and left its span alone."""

    tracing: "Tracing"
    parent: str
    call_id: str
    tool: str
    model_id: str
    began: int
    ended: int
    queued: float

    def record_with_sdk(self) -> None:
        spec: Spec = {"id": self.model_id, "tool": self.tool, "arguments": None, "contracts": []}
        span = self.tracing._start_call(self.call_id, self.parent, spec, self.began)
        span.set_attributes(outcome_attributes({"status": "ok", "attempts": 1}, self.queued))
        span.end(self.ended)


def _passed_on(method: str) -> Any:
    return lambda self, *arguments, **options: getattr(self.real, method)(*arguments, **options)


class _LazySpan(NonRecordingSpan):
    """A running call's span. It becomes one of the SDK's only if something is written to it."""

    def __init__(self, tracing: "Tracing", call_id: str, head: Head, spec: Spec, began: int) -> None:
        self._tracing, self._call_id, self._head, self.spec, self.began = tracing, call_id, head, spec, began

    @cached_property
    def real(self) -> Span:
        head = self._head
        return self._tracing._start_call(self._call_id, head["trace"], self.spec, self.began, head.get("carried"))

    def get_span_context(self) -> SpanContext:
        parent = self._head["trace"]
        flags = TraceFlags(int(parent[53:], 16))
        return SpanContext(int(parent[3:35], 16), span_id_of(parent, self._call_id), False, flags)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def __repr__(self) -> str:
        return f"<span of call {self._call_id}>"

    def is_recording(self) -> bool:
        return True

    set_attribute, set_attributes, set_status = map(_passed_on, ("set_attribute", "set_attributes", "set_status"))
    add_event, add_link, record_exception = map(_passed_on, ("add_event", "add_link", "record_exception"))
    update_name, end = map(_passed_on, ("update_name", "end"))


class Tracing:
    """Uses the global tracer provider, whenever the application sets one."""

    # Set in a process whose export toolpool has set up itself, and that samples every span.
    shortcut: Callable[[PlainCall], None] | None = None

    def __init__(self, content: bool) -> None:
        self.content = content
        # Spans of the calls that this worker is running, ended only if the call ends here.
        self.open: dict[str, Span] = {}
        self.tracer: trace.Tracer = trace.NoOpTracer()
        self.workers_trace = False  # as a pool last saw it
        self._steering: Steering | None = None
        self._provider: object = None
        self._enabled = False

    @property
    def enabled(self) -> bool:
        provider = trace.get_tracer_provider()
        if provider is not self._provider:
            # A process that does not trace never imports the SDK.
            if isinstance(provider, getattr(sys.modules.get("opentelemetry.sdk.trace"), "TracerProvider", ())):
                from toolpool_shared.telemetry.steering import Steering

                self._steering = Steering(provider)
            self.tracer = self._steering.tracer if self._steering else provider.get_tracer("toolpool", __version__)
            self._enabled = not isinstance(self.tracer, trace.NoOpTracer | trace.ProxyTracer)
            self._provider = provider
        return self._enabled

    def leaves_to_workers(self, submitting: bool) -> bool:
        """Whether a pool should not itself record the calls that it ends. Tools' spans may name their derived ids."""
        return not self.enabled or (self._steering is None and self.workers_trace and not submitting)

    def _samples(self, parent: str) -> bool:
        """A caller's own span has been sampled. For a caller that has none, this process decides."""
        return not (is_made_up(parent) and self._steering) or self._steering.samples(int(parent[3:35], 16))

    def _start(
        self, name: str, parent: str, call_id: str | None, under: Context, began: int, attributes: dict[str, Any]
    ) -> Span:
        start = partial(self.tracer.start_span, name, under, attributes=attributes, start_time=began)
        if self._steering:
            return self._steering.start(int(parent[3:35], 16), span_id_of(parent, call_id), start)
        return start()

    def open_call(self, call_id: str, head: Head, spec: Spec, began: int) -> Span:
        """The span of a call that is about to run here. `began` is in nanoseconds since the epoch."""
        carried = head.get("carried", {})
        if self.shortcut and not (self.content or "repairs" in spec or "tracestate" in carried):
            span: Span = _LazySpan(self, call_id, head, spec, began)
        else:
            span = self._start_call(call_id, head["trace"], spec, began, carried)
        self.open[call_id] = span
        return span

    def close_attempt(self, call_id: str, span: Span, outcome: str) -> None:
        """After its report. If that did not end the call, the tool's spans still need their parent."""
        if self.open.get(call_id) is span:
            del self.open[call_id]
        if self._steering is None and span.is_recording():
            span.update_name("attempt")
            span.set_attribute("toolpool.outcome", outcome)
            span.end()

    def _start_call(
        self, call_id: str, parent: str, spec: Spec, began: int, carried: dict[str, str] | None = None
    ) -> Span:
        under = turn_context(parent, sampled := self._samples(parent), carried)
        if not sampled:
            return trace.get_current_span(under)
        if self._steering is None and is_made_up(parent):
            # The turn's span cannot be given its id, so the call begins a trace of its own.
            under = trace.set_span_in_context(trace.INVALID_SPAN, under)
        # A model chooses the name of an unknown tool, and collectors index span names.
        name = spec["tool"] if "contracts" in spec or "value" in spec.get("body", ()) else "unknown"
        attributes = call_attributes(call_id, spec)
        if "repairs" in spec:
            attributes["toolpool.repairs"] = ",".join(spec["repairs"])
        if self.content:
            attributes["gen_ai.tool.call.arguments"] = to_json(self._shown(spec)).decode()[:_MAX_CONTENT]
        return self._start(f"execute_tool {name}", parent, call_id, under, began, attributes)

    def _shown(self, spec: Spec) -> Any:
        if not (names := spec.get("redact")):
            return spec["arguments"]
        return MASK if "body" in spec else conceal_data(*redact(spec["arguments"], names))

    def note_result(self, span: Span, text: str) -> None:
        span.set_attribute("gen_ai.tool.call.result", text[:_MAX_CONTENT])

    def record_ended(self, ended: list[Any]) -> None:
        """Records what a ledger script reported as ended: calls, and turns whose application does not trace."""
        if not self.enabled:
            return
        for facts, *spec in ended:
            if spec:
                self._end_call(spec[0], *facts)
            elif self._steering and self._samples(facts[1]):
                batch_id, parent, at, took = facts
                span = self._start("turn", parent, None, Context(), at * 10**6, {"toolpool.batch.id": batch_id})
                span.end((at + took + 2) * 10**6)

    def record_unrecorded(self, plan: Plan, verdicts: list[dict[str, Any]]) -> None:
        """Spans for a turn that the ledger had no room for."""
        if not plan.head.get("traced"):
            return
        at, trace, history = time.time_ns() // 10**6, plan.head["trace"], ["0 result"]
        calls = enumerate(zip(plan.specs, verdicts, strict=True))
        self.record_ended([[[f"{plan.id}-{i}", trace, at, verdict, history], spec] for i, (spec, verdict) in calls])

    def _end_call(
        self, spec: Spec | None, call_id: str, parent: str, at: int, verdict: dict[str, Any], lines: list[str]
    ) -> None:
        span = self.open.pop(call_id, None) if spec is None else self._start_call(call_id, parent, spec, at * 10**6)
        if span is None or not span.is_recording():
            return
        history = read_steps(lines)
        ok, queued = verdict["status"] == "ok", history[0][0] / 1000
        eventful = len(history) > 2 or history[0][0] >= _NOTABLE_WAIT_MS
        if self.shortcut and type(span) is _LazySpan and ok and not eventful and "real" not in vars(span):
            tool, model_id = span.spec["tool"], _model_id(call_id, span.spec)
            return self.shortcut(PlainCall(self, parent, call_id, tool, model_id, span.began, time.time_ns(), queued))
        span.set_attributes(outcome_attributes(verdict, queued))
        if not ok:
            span.set_status(StatusCode.ERROR, verdict.get("why", verdict["status"]))
        if eventful:
            self._record_phases(span, at, history)
        # Never before the tool's own spans, which this machine's clock has timed.
        span.end(time.time_ns() if spec is None else (at + history[-1][0] + 1) * 10**6)

    def _record_phases(self, span: Span, at: int, history: list[Any]) -> None:
        under = trace.set_span_in_context(span, Context())
        for name, began, ended, attributes in phases(history):
            start = partial(self.tracer.start_span, name, under, attributes=attributes, start_time=(at + began) * 10**6)
            phase = self._steering.start(0, random_span_id(), start) if self._steering else start()
            phase.end((at + ended) * 10**6)


def phases(history: list[Any]) -> list[tuple[str, int, int, dict[str, Any]]]:
    """Where a call's time went, from its history of [milliseconds, kind, detail]: name, from, to, attributes."""
    found, attempts = [], 0
    name: str | None = "waiting for max_parallel" if history and history[0][2] == "max_parallel" else "queued"
    began, attributes = 0, dict[str, Any]()
    for at, kind, detail in history:
        if (detail == "pending" and kind == "result") or kind == "callback":
            continue
        if name:
            found.append((name, began, at, attributes | ({"error.type": detail} if kind == "interrupted" else {})))
        name, began, attributes = None, at, {}
        if kind in ("queued", "resent"):
            name = "queued"
        elif kind == "parked":
            name = _WAITS.get(str(detail), f"waiting for {detail}")
        elif kind == "awaiting_approval":
            name = "waiting for approval"
        elif kind == "waiting":
            name = "waiting for its result"
        elif kind in ("started", "reconciling"):
            attempts += kind == "started"
            name, attributes = (
                f"attempt {attempts}" if kind == "started" else "reconcile",
                {"toolpool.worker": str(detail)},
            )
    return found
