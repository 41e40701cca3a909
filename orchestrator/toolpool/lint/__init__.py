"""Judges tool contracts: whether a model is likely to call them correctly, and whether a change breaks callers."""

from toolpool.lint._changes import breaking_changes
from toolpool.lint._finding import Finding
from toolpool.lint._rules import lint

__all__ = ["Finding", "breaking_changes", "lint"]
