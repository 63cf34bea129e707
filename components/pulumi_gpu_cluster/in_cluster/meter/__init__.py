"""The meter: counts who holds the GPUs, and enforces the teams' budgets and working hours."""
