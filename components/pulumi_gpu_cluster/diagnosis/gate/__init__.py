"""Checks one pool and waits for it, for the readiness gate."""
