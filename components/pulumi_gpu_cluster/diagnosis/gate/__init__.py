"""Judges and waits for one pool, for the readiness gate."""
