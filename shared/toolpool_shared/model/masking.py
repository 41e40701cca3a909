"""An earlier release kept redacted arguments in clear, and the results that quote them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json

from toolpool_shared.errors import UsageError
from toolpool_shared.model.sealed import WITHHELD, open_spec, seal_body, seal_spec
from toolpool_shared.redaction import MASK, Hidden, conceal, conceal_data, redact
from toolpool_shared.sealing import Seal


def _read(stored: bytes | None) -> Any:
    with suppress(ValueError):
        return from_json(stored or b"null")


def mask_call(fields: dict[str, bytes], index: int, spec: Any, names: Sequence[str], seal: Seal) -> None:
    """Changes that call's fields of a turn's hash."""
    if "sealed" in spec:
        with suppress(UsageError):
            open_spec(spec, seal)
    hidden, texts = Hidden.of({}, spec["arguments"], names), redact(spec["arguments"], names)[1]
    spec["redact"] = list(dict.fromkeys(names))
    if "body" in spec:
        spec["arguments"] = MASK
        if b'"invalid_arguments"' in fields.get(f"r{index}", b"") and "sealed" not in spec["body"]:
            spec["body"] = {"text": WITHHELD}
    elif not seal:
        held = spec.keys() & {"arguments", "shown", "original"}
        spec |= {name: conceal_data(*redact(spec[name], names)) for name in held}
    elif "sealed" not in spec:
        spec = seal_spec(spec, seal)
    fields[f"s{index}"] = to_json(spec, inf_nan_mode="strings")
    for name in (f"r{index}", f"l{index}"):
        verdict, body = _read(fields.get(name)) or (None, None)
        if body and "sealed" not in body:
            masked = seal_body(to_json(body), hidden, seal) if seal else to_json(conceal_data(body, texts))
            fields[name] = b"[%b,%b]" % (to_json(verdict), masked)
    if traceback := _read(fields.get(f"x{index}")):
        fields[f"x{index}"] = to_json(conceal(traceback, texts))
