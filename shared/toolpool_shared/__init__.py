"""What orchestrators and workers agree on."""

__version__ = "0.1.0"
