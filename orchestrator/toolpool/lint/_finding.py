"""What lint reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One fault and its fix. `tool` is "*" for a fault of the whole set."""

    tool: str
    rule: str
    message: str
    fix: str
