"""Node Feature Discovery. Every vendor's chart bundles a copy and copies fight over labels, so this is the only one."""
