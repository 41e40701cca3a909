"""The history holds no redacted argument in clear, whichever release stored it."""

from toolpool_shared.ledger.history.copies import Copy
from toolpool_shared.ledger.records.reader import Reader, read_field
from toolpool_shared.model.masking import mask_call
from toolpool_shared.sealing import Seal


async def mask(copy: Copy, reader: Reader, seal: Seal) -> None:
    """Changes the copy, unless it is plain that this release has stored all of it."""
    stored = [copy.fields.get(f"s{index}", b"") for index in range(copy.meta["size"])]
    if "inherited" in copy.meta or any(b'"redact":[' in one and b'"sealed":"' not in one for one in stored):
        specs = [read_field("s", one) for one in stored]
        for index, (spec, policy) in enumerate(zip(specs, await reader.policies(specs), strict=True)):
            if names := [*policy.redact, *spec.get("redact", ())]:
                mask_call(copy.fields, index, spec, names, seal)
