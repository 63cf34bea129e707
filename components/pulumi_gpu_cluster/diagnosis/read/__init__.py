"""Reads a cluster into the few fields that a diagnosis needs."""
