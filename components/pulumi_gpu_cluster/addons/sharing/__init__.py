"""Sharing: Kueue guarantees each team its GPUs, and lends those that are idle."""
