"""From what a model sent to clean arguments, knowing only a JSON Schema. Nothing here touches Redis."""

from toolpool_shared.arguments.checker import Checker
from toolpool_shared.arguments.data import MAX_ARGUMENT_BYTES, MAX_DEPTH, REPAIRS
from toolpool_shared.arguments.names import clean_name, suggest

__all__ = ["MAX_ARGUMENT_BYTES", "MAX_DEPTH", "REPAIRS", "Checker", "clean_name", "suggest"]
