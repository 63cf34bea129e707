"""Turns the meter's ledger into the report of `gpu-cluster usage`."""
