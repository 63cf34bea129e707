"""Metering: a ledger of who held the GPUs, the teams' budgets, and working hours."""
