"""Finds out why a node's GPUs cannot be scheduled, for the readiness gate and `doctor`.

It imports no Pulumi. Only `gate/repair.py` changes anything in a cluster.
"""
