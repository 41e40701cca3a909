"""The ledger: the truth about every call, in Redis. Only this package knows key names."""
