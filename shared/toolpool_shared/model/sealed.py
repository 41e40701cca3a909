"""A record that holds something sensitive is stored masked, with what was masked beside it under `sealed`."""

from collections.abc import Iterator
from typing import Any, cast

from pydantic_core import from_json, to_json

from toolpool_shared.errors import UsageError
from toolpool_shared.model.family import running_call
from toolpool_shared.model.records import Body, Head, Spec, digest
from toolpool_shared.redaction import MASK, Hidden, conceal_data, redact, throughout
from toolpool_shared.sealing import Seal

WITHHELD = "The arguments were refused. The reason is not shown, since it may quote a redacted one."


def seal_spec(spec: Spec, seal: Seal) -> Spec:
    """For a spec that names arguments in `redact`."""
    fields: dict[str, Any] = dict(spec)
    real = {name: fields[name] for name in ("arguments", "shown", "original") if name in fields}
    masked = {name: conceal_data(*redact(values, spec["redact"])) for name, values in real.items()}
    return cast(Spec, fields | masked | {"sealed": seal.close(real)})


def open_spec(spec: Spec, seal: Seal) -> None:
    spec.update(seal.open(spec["sealed"]))
    del spec["sealed"]


def quoting(arguments: dict[str, Any], hidden: Hidden) -> list[str]:
    """The dotted names of the fields that hold one of these values."""

    def paths(node: Any, path: str) -> Iterator[str]:
        if isinstance(node, dict) and not any("." in name or hidden.is_in(name) for name in node):
            for name, value in node.items():
                yield from paths(value, f"{path}.{name}")
        elif isinstance(node, list):
            yield from (found for item in node for found in paths(item, path))
        elif hidden.is_in(node if isinstance(node, str) else to_json(node).decode()):
            yield path

    if not quotes(to_json(arguments), hidden):
        return []
    found = {name: dict.fromkeys(paths(value, name)) for name, value in arguments.items()}
    return [one for name, some in found.items() for one in ([name] if some and "." in name else some)]


def quotes(body: bytes, hidden: Hidden) -> bool:
    return any(text in body for text in hidden.texts.values())


def _identity(head: Head) -> str:
    return digest(head.get("tenant"), head.get("user"), head.get("who"), length=16)


def seal_body(body: bytes, hidden: Hidden, seal: Seal, head: Head | None = None, *, pieces: bool = False) -> bytes:
    """Seals a result that quotes any of these values, or `pieces` of one. Its caller reads it whole, and listings
    show it masked. `head` is that of the caller whose secrets are among them."""
    if not (seal and (pieces or quotes(body, hidden))):
        return body
    stored = from_json(body)
    real = {name: stored[name] for name in ("value", "text") if name in stored}
    masked = {name: throughout(part, hidden.blank if pieces else hidden.blank_all) for name, part in real.items()}
    if masked == real:
        return body
    if head and quotes(body, hidden.secrets):
        masked["secrets_of"] = _identity(head)
    quoted = {value: mask for value, mask in hidden.values.items() if quotes(body, Hidden({value: mask}))}
    return to_json(stored | masked | {"sealed": seal.close(real | {"quoted": quoted})})


def seal_whole(body: Body, seal: Seal, head: Head) -> Body:
    return {"text": MASK, "sealed": seal.close(body), "secrets_of": _identity(head)}


def open_body(body: Body, seal: Seal, head: Head | None = None) -> Body:
    """A replay for another caller than the one whose secrets it quotes stays masked."""
    rest = {name: part for name, part in body.items() if name not in ("sealed", "secrets_of")}
    if head and body.get("secrets_of", reader := _identity(head)) != reader:
        return cast(Body, rest)
    try:
        real = seal.open(body["sealed"])
    except UsageError as error:
        return {"text": f"The result is sealed, and cannot be shown. {error}"}
    if (quoted := real.pop("quoted", None)) and (running := running_call.get()):
        running.parent().ctx._learn(quoted)  # The tool that reads it may quote it in turn.
    return cast(Body, {name: rest[name] for name in rest.keys() - {"value", "text"}} | real)
