"""One run of a program. One that has waited, or lost its worker, runs again from the top while its steps replay."""

import asyncio
import re
import textwrap
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any, TypedDict

import pydantic_monty as monty
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from toolpool.engine.replay import Diverged, NoRoom, Replay
from toolpool.engine.results import Results
from toolpool.engine.steps import FAILED, Effect, clipped
from toolpool.programs.errors import Stopped, failure, refusal
from toolpool.programs.progress import Progress, Shelf
from toolpool.programs.report import as_data, report, shown
from toolpool.programs.sandbox import PROGRAM_FILE, Pause, Program, Sandbox
from toolpool.signatures import TYPING, functions_of, keywords_of, may_call, signature
from toolpool_shared.errors import ToolError, UsageError
from toolpool_shared.ledger.records.reader import NOT_FETCHED
from toolpool_shared.model.context import Context
from toolpool_shared.model.contract import Contract
from toolpool_shared.model.later import Later
from toolpool_shared.model.replies import Failed, Worded
from toolpool_shared.model.results import Result, Status
from toolpool_shared.model.sealed import quotes
from toolpool_shared.redaction import Hidden, conceal_data, redact, throughout

MAX_SOURCE = 100_000
MAX_STEP = 4 * 2**20  # characters of arguments, in calls that go out together
_LONGEST_WAIT = 30 * 86_400
# Seconds between looks at a step that has no answer yet.
_FIRST_LOOK, _LAST_LOOK = 0.1, 2.0
_FENCE = re.compile(r"\s*(`{3,}|~{3,})[^\n`]*\n(.*?)(?:\1)?", re.DOTALL)
_STEP = TypeAdapter(list[tuple[str, dict[str, Any]]])


class _Function(TypedDict):
    tool: str
    renamed: dict[str, str]
    effect: bool
    redact: list[str]


class _State(TypedDict):
    """Stored while a program waits, so that it goes on with the functions that it was checked against."""

    functions: dict[str, _Function]
    clock: int  # in microseconds
    name: str  # on workers' shelves


class _Waits(Pause):
    """For a person or a callback, which may take days."""


class _MakesRoom(Pause):
    """Its step is slow, and another program needs its process."""

    def __init__(self, calls: list[dict[str, Any]]) -> None:
        self.calls = calls


def _function(contract: Contract) -> _Function:
    renamed = {legal: name for legal, name in keywords_of(contract).items() if legal != name}
    policy = contract.policy
    return {"tool": contract.name, "renamed": renamed, "effect": policy.effect, "redact": list(policy.redact)}


def _source(code: str) -> str:
    if len(code) > MAX_SOURCE:
        raise ToolError(f"The program did not run: it may have {MAX_SOURCE} characters. Send a shorter one.")
    code = code.removeprefix("\ufeff").replace("\r\n", "\n").rstrip()
    source = fenced[2] if (fenced := _FENCE.fullmatch(code)) else code
    if not source.strip():
        raise ToolError("The program is empty. Send Python in `code`.")
    # Dedenting would also change the blank lines within strings.
    return textwrap.dedent(source) if source.lstrip("\n")[0] in " \t" else source


def _answer(result: Result, secrets: Hidden) -> tuple[bool, Any]:
    """A tool may quote a secret, which a program could pass on in a spelling that nothing would mask."""
    if result.value is None and result.text.startswith(NOT_FETCHED):
        raise Stopped(f"The result of {result.tool} cannot be fetched from the object store. Try again later.")
    ok = result.status is Status.OK
    said = result.value if ok else f"{result.status}: {result.tool}: {result.text}"
    return ok, throughout(said, secrets.blank_all) if secrets.values and quotes(to_json(said), secrets) else said


class Run:
    def __init__(self, contract: Contract, sandbox: Sandbox, shelf: Shelf, code: str, ctx: Context) -> None:
        self._contract, self._sandbox, self._shelf, self._ctx = contract, sandbox, shelf, ctx
        self._source, self._secrets = _source(code), Hidden.of(ctx.caller.secrets)
        # A corrected program has other arguments, and must still find the effects of the one before it.
        self._replay = Replay(by_arguments=False)
        self._offered: dict[str, Contract] = {}
        new = _State(functions={}, clock=int(ctx.call_id[:13], 16), name=token_hex(16))
        self._state: _State = self._replay.state or new
        self._at = shelf.take(self._state["name"]) or Progress()
        self._replay.scopes.update(self._at.scopes)
        ctx._of_children = self._at.redacted
        self._may_have_called = ctx.attempt > 1 or self._replay.state is not None

    async def answer(self) -> Worded | Later:
        try:
            value = await asyncio.to_thread(as_data, await self._output())
        except _Waits:
            if self._at.snapshot:
                self._at.scopes, self._at.redacted = self._replay.scopes, self._ctx._of_children
                self._shelf.put(self._state["name"], self._at)
            return self._replay.drop(self._state, timeout=_LONGEST_WAIT)
        except monty.MontyTypingError as error:
            ending = refusal(error, self._source, self._offered)
        except monty.MontyError as error:
            ending = failure(error, self._source, PROGRAM_FILE)
        except Diverged as error:
            ending = f"The program stopped: it had to be run again, and took another way. {error}"
        except (Stopped, NoRoom, UsageError) as error:
            ending = f"The program stopped. {error}"
        else:
            printed, effects = self._at.printed.output, self._at.effects
            said = "" if value is None and (printed or effects) else shown(value)
            return Worded(value, report("", said, printed, effects, await self._indirect(effects)), ())
        effects = [*self._at.effects, *(await self._later_effects() if self._may_have_called else ())]
        text = report(ending, "", self._at.printed.output, effects, indirect := await self._indirect(effects))
        # Once it has changed something it keeps its key: at another time, the same program may ask for other effects.
        raise Failed(text) if indirect or any(effect.standing != FAILED for effect in effects) else ToolError(text)

    async def _indirect(self, effects: list[Effect]) -> str:
        return await self._replay.indirect(effects) if self._may_have_called else ""

    async def _output(self) -> Any:
        program, has_crashed = await self._program(), False
        while True:
            snapshot, self._at.snapshot = self._at.snapshot, None
            try:
                return await self._sandbox.run(program, self._step, self._at.printed, snapshot)
            except Pause as pause:
                self._at.snapshot, program = pause.snapshot, program._replace(stubs=None)
                if not isinstance(pause, _MakesRoom):
                    raise
                await self._results(pause.calls, has_process=False)
            except monty.MontyCrashedError as error:
                # It may have been killed from outside, as when a signal goes to all of a worker's processes.
                if error.timed_out or has_crashed:
                    raise
                has_crashed = True
            if not self._at.snapshot:
                self._at = Progress()

    async def _program(self) -> Program:
        state, stubs = self._state, None
        if self._replay.state is None:
            self._offered = functions_of(self._contract, await self._replay.contracts())
            words = set(re.findall(r"\w+", self._source))
            used = {name: contract for name, contract in self._offered.items() if name in words}
            state["functions"] = {name: _function(contract) for name, contract in used.items()}
            if self._ctx.attempt == 1 or not await self._replay.has_begun():
                signatures = [signature(name, contract, for_checking=True) for name, contract in used.items()]
                stubs = "\n".join([f"from typing import {', '.join(TYPING)}", *signatures])
            if words & {"time", "datetime"} and any(contract.policy.effect for contract in used.values()):
                state["clock"] = await self._replay.first_moment(state["clock"])
        # A corrected program has the same clock and draws the same numbers, so effects that were made from them replay.
        now = datetime.fromtimestamp(state["clock"] / 1e6, UTC)
        return Program(self._source, state["functions"], stubs, now, seed=self._replay.name)

    async def _step(self, written: str) -> str:
        if len(written) > MAX_STEP:
            raise Stopped(f"Calls made together may have {MAX_STEP} characters of arguments. Send less at once.")
        try:
            asked = [(self._state["functions"][name], given) for name, given in _STEP.validate_json(written)]
        except (ValidationError, KeyError):
            raise Stopped("It may call only the listed functions, with JSON data that is not deeply nested.") from None
        if (count := self._at.calls + (len(asked) or 1)) > self._sandbox.max_calls:
            raise self._sandbox.too_many_calls()
        for tool in {function["tool"] for function, _ in asked}:
            if not may_call(self._contract, tool):
                raise Stopped(f"While it waited, {tool} was taken out of the tools that programs may call.")
        calls: list[dict[str, Any]] = [
            {"name": one["tool"], "arguments": {one["renamed"].get(key, key): value for key, value in given.items()}}
            for one, given in asked
        ]
        results = await self._results(calls) if calls else ()
        self._at.place, self._at.calls = self._at.place + bool(calls), count
        for (function, _), call, result in zip(asked, calls, results, strict=True):
            if function["effect"]:
                masked = conceal_data(*redact(call["arguments"], function["redact"]))
                self._at.effects.append(Effect.of(result.tool, masked, result))
        answers = to_json([_answer(result, self._secrets) for result in results], inf_nan_mode="null")
        if len(answers) > self._sandbox.max_memory:
            tools = clipped(", ".join(dict.fromkeys(call["name"] for call in calls)))
            raise Stopped(f"The results of {tools} are more than its memory holds. Ask for less at once.")
        return answers.decode()

    async def _results(self, calls: list[dict[str, Any]], *, has_process: bool = True) -> Results:
        """A tool that is merely slow is waited for here, since a call that is dropped may be answered `pending`."""
        self._may_have_called = True
        patience = min(_FIRST_LOOK + len(calls) / 1000, _LAST_LOOK)  # Many calls take a while, however quick.
        while (results := await self._replay.turn(self._at.place, calls, patience=patience)) is None:
            if await self._replay.waits_long(self._at.place):
                raise _Waits
            if has_process and self._sandbox.is_crowded:
                raise _MakesRoom(calls)
            patience = min(2 * patience, _LAST_LOOK)
        return results

    async def _later_effects(self) -> list[Effect]:
        """Those of an earlier run that came further than this one."""
        reads = {function["tool"] for function in self._state["functions"].values() if not function["effect"]}
        calls = await self._replay.calls_from(self._at.place)
        return [Effect.of(call.tool, call.arguments, call.result) for call in calls if call.tool not in reads]
