"""Sends effects through random faults, and counts what went wrong."""
