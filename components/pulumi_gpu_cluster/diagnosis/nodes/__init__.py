"""Checks one node, from joining the cluster to offering each vendor's GPUs."""
