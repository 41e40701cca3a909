"""`converse` and `aconverse`: the loop of asking a model and running its calls, for people with no framework."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack, suppress
from functools import partial
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from pydantic_core import from_json

from toolpool.batch import AsyncBatch
from toolpool.engine.builtin_tools import READ_RESULT
from toolpool.engine.planning import NOBODY
from toolpool.engine.results import Results
from toolpool.formats import Fresh, RawCall, history, mending, read_calls, write_messages
from toolpool.pool import AsyncPool, Pool
from toolpool_shared.errors import ToolpoolError, UsageError
from toolpool_shared.model.answers import CUT_NOTICE
from toolpool_shared.model.context import Caller
from toolpool_shared.model.family import round_name
from toolpool_shared.model.options import require_count
from toolpool_shared.model.records import Priority
from toolpool_shared.model.results import Status

Response = TypeVar("Response")
_Chunks = Iterator[Any] | AbstractContextManager[Any]
_AsyncChunks = AsyncIterable[Any] | AbstractAsyncContextManager[Any]

_MOST_IDLE_ROUNDS = 3


class RoundOptions(TypedDict, total=False):
    strict: bool
    deadline: float | None
    max_parallel: int | None
    priority: Priority
    on_approval: Literal["wait", "pending"]


def converse(
    pool: Pool,
    ask: Callable[[list[Any], list[Any]], _Chunks | Response],
    messages: list[Any],
    *,
    format: str,
    conversation: str | None = None,
    caller: Caller | None = None,
    max_rounds: int = 10,
    **options: Unpack[RoundOptions],
) -> Response:
    """Calls `ask(messages, tools)` and runs the model's calls, until it calls nothing. Returns that last response.

    Responses and results are appended to `messages`. Given a `conversation` id, running the same `messages` again
    repeats no effect. If the model still calls tools after `max_rounds`, or only repeats calls that get it
    nowhere, this raises `ToolpoolError`.
    If `ask` returns a stream, reads start while it is read, and the response is joined from its chunks.
    """
    if not isinstance(pool, Pool):
        raise UsageError(f"converse takes a Pool, not {type(pool).__name__}. With an AsyncPool, use aconverse.")
    follow = partial(_follow, pool)
    steps = _steps(
        pool.definitions, pool.run, follow, ask, messages, format, conversation, caller, max_rounds, **options
    )
    outcome = None
    while not isinstance(outcome := steps.send(outcome), _Finished):
        if inspect.iscoroutine(outcome):
            outcome.close()
            raise UsageError("`ask` is async. Use aconverse, with an AsyncPool.")
    response: Response = outcome.response
    return response


async def aconverse(
    pool: AsyncPool,
    ask: Callable[[list[Any], list[Any]], Awaitable[_AsyncChunks | Response] | _AsyncChunks],
    messages: list[Any],
    *,
    format: str,
    conversation: str | None = None,
    caller: Caller | None = None,
    max_rounds: int = 10,
    **options: Unpack[RoundOptions],
) -> Response:
    """`converse`, with an async `ask`. Cancelling it cancels the calls that are under way."""
    if not isinstance(pool, AsyncPool):
        raise UsageError(f"aconverse takes an AsyncPool, not {type(pool).__name__}. With a Pool, use converse.")
    run, follow = partial(_run_until_cancelled, pool), partial(_afollow, pool)
    steps = _steps(pool.definitions, run, follow, ask, messages, format, conversation, caller, max_rounds, **options)
    outcome = None
    while not isinstance(outcome := steps.send(outcome), _Finished):
        if inspect.isawaitable(outcome):
            outcome = await outcome
    response: Response = outcome.response
    return response


class _Finished:
    def __init__(self, response: Any) -> None:
        self.response = response


class _Progress:
    """A round is idle if each of its calls was made before, and has failed again or was only replayed.

    A call that runs and succeeds may be a poll or a step, so it counts as progress even with the same result.
    """

    def __init__(self) -> None:
        self._failed: dict[str, bool] = {}
        self._idle_rounds = 0

    def require(self, calls: list[RawCall], results: Results) -> None:
        idle, before = True, self._failed.copy()
        for call, result in zip(calls, results, strict=True):
            arguments = call.arguments
            with suppress(TypeError, ValueError, RecursionError):
                arguments = json.dumps(
                    from_json(arguments) if isinstance(arguments, str) else arguments, sort_keys=True
                )
            failed = self._failed[name := f"{result.tool} {arguments}"] = result.status is not Status.OK
            idle = idle and before.get(name) is failed and (failed or result.replayed)
        self._idle_rounds = self._idle_rounds + 1 if idle else 0
        if self._idle_rounds == _MOST_IDLE_ROUNDS:
            raise ToolpoolError(
                f"The conversation is making no progress: for {_MOST_IDLE_ROUNDS} rounds the model has only repeated "
                f"calls that failed or had already run. The last, to {result.tool}, was answered {result.status}: "
                f"{result.text[:300]!r}. Every call in `messages` is answered: add advice and pass them again to go on."
            )


def _steps(
    definitions: Callable[..., Any],
    run: Callable[..., Any],
    follow: Callable[..., Any],
    ask: Callable[..., Any],
    messages: list[Any],
    format: str,
    conversation: str | None,
    caller: Caller | None,
    max_rounds: int,
    *,
    strict: bool = False,
    **options: Any,
) -> Generator[Any, Any, None]:
    """The loop itself. It yields whatever may need awaiting, and is sent the value."""
    _check(messages, format, conversation, max_rounds, options)
    # Without a caller `definitions` offers every tool, and `run` then denies those that need a role.
    caller = caller or NOBODY

    def answer(response: Any, by: Callable[..., Any] = run) -> Any:
        return by(response, format=format, turn=_turn(conversation, messages), caller=caller, **options)

    if unanswered := history.unanswered(format, messages):
        results: Results = yield answer(unanswered)
        start = len(messages) - (len(unanswered) if format in history.ITEMISED else 1)
        messages[start:], _ = _exchange(format, unanswered, results, messages[:start])
    loaded = _loaded_earlier(messages)
    last: RawCall | None = None
    progress = _Progress()
    for _ in range(max_rounds):
        tools = yield definitions(format, caller=caller, loaded=loaded, strict=strict)
        response = yield ask(mending.within_limits(format, messages, last), tools)
        if (chunks := _stream_in(response)) is not None:
            response, results = yield answer(chunks, follow)
        else:
            results = (yield answer(Fresh(response))) if read_calls(response, format)[1] else Results(format, [], [])
        if results:
            exchange, calls = _exchange(format, response, results, messages)
            # In one step, so that no exception leaves a call unanswered.
            messages += exchange
            loaded += results.loaded
            last = calls[-1]
            progress.require(calls, results)
        else:
            messages += history.messages_in(format, response)
            if not history.is_paused(response):
                yield _Finished(response)
    raise ToolpoolError(
        f"The model was still calling tools after max_rounds={max_rounds}. Every call in `messages` is answered: "
        "pass them again to go on, or raise max_rounds."
    )


def _exchange(format: str, response: Any, results: Results, earlier: list[Any]) -> tuple[list[Any], list[RawCall]]:
    """The response and its results as the provider takes them back, and its calls."""
    said, calls = mending.mended(format, response, earlier)
    return [*said, *write_messages(format, calls, results)], list(calls)


def _check(messages: object, format: str, conversation: object, max_rounds: int, options: dict[str, Any]) -> None:
    history.require_conversational(format)
    require_count("max_rounds", max_rounds)
    if not isinstance(messages, list):
        raise UsageError(f"`messages` is appended to, so it must be a list, not {type(messages).__name__}.")
    if conversation is not None and not (isinstance(conversation, str) and conversation):
        raise UsageError(f"conversation= takes text that names this conversation, not {conversation!r}.")
    if unknown := sorted(options.keys() - RoundOptions.__annotations__.keys()):
        raise UsageError(f"There is no option {unknown[0]!r}. There are: {', '.join(RoundOptions.__annotations__)}.")


def _turn(conversation: str | None, messages: list[Any]) -> str | None:
    """Leaves out what differs when a round is run again: the model's words and ids, and the system prompt."""
    if conversation is None:
        return None
    prompts, rounds = history.position(messages)
    return round_name(conversation, prompts, rounds + 1)


def _loaded_earlier(messages: list[Any]) -> list[str]:
    """`Results.loaded`, read back from a saved conversation. A lookalike at worst shows a tool early."""
    names: list[str] = []
    for value in history.result_values(messages):
        if isinstance(value, str) and CUT_NOTICE in value[-300:]:
            names.append(READ_RESULT.name)
        elif isinstance(value, str) and value.startswith('[{"name":'):
            with suppress(ValueError):
                value = from_json(value)
        if isinstance(value, list):
            found = (one for one in value if isinstance(one, dict))
            names += [str(one["name"]) for one in found if one.keys() - {"signature"} == {"name", "description"}]
    return names


def _stream_in(response: Any) -> Any:
    """What `ask` returned, if it is a stream or opens one. boto3 puts its stream in a dict."""
    if isinstance(response, dict):
        return response.get("stream") if isinstance(response.get("stream"), Iterable | AsyncIterable) else None
    kinds = (Iterator, AsyncIterable, AbstractContextManager, AbstractAsyncContextManager)
    is_stream = isinstance(response, kinds) or type(response).__name__.endswith("Stream")
    return response if is_stream else None


def _follow(pool: Pool, chunks: Any, **options: Any) -> tuple[Any, Results]:
    if not isinstance(chunks, Iterable | AbstractContextManager):
        raise UsageError("`ask` gave an async stream. Use aconverse, with an AsyncPool.")
    with pool.stream(**options) as early:
        with ExitStack() as stack:
            for chunk in stack.enter_context(chunks) if isinstance(chunks, AbstractContextManager) else chunks:
                early.feed(chunk)
        return (response := early.response), early.run(Fresh(response))


async def _afollow(pool: AsyncPool, chunks: Any, **options: Any) -> tuple[Any, Results]:
    async with pool.stream(**options) as early:
        early._cancels_all = True
        async with AsyncExitStack() as stack:
            if isinstance(chunks, AbstractAsyncContextManager):
                chunks = await stack.enter_async_context(chunks)
            async for chunk in chunks if isinstance(chunks, AsyncIterable) else _in_a_thread(iter(chunks)):
                early.feed(chunk)
        return (response := early.response), await early.run(Fresh(response))


async def _in_a_thread(chunks: Iterator[Any]) -> AsyncIterator[Any]:
    """boto3 has only a stream that blocks."""
    while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
        yield chunk


async def _run_until_cancelled(pool: AsyncPool, response: Any, **options: Any) -> Results:
    submission = asyncio.ensure_future(pool.submit(response, **options))
    try:
        return await (await asyncio.shield(submission)).wait()
    except asyncio.CancelledError:
        await asyncio.shield(_cancel(submission))
        raise


async def _cancel(submission: Awaitable[AsyncBatch]) -> None:
    with suppress(ToolpoolError):
        await (await submission).cancel()
