"""The pool's tools inside other frameworks. Each module needs its own extra."""
