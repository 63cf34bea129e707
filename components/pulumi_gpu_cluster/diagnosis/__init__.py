"""Finds out why a node's GPUs cannot be scheduled, for the readiness gate and `doctor`.

It only reads from the cluster, and imports no Pulumi.
"""
