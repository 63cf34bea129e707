"""Runs real programs on this machine in place of their pods' containers."""
