"""Surveys a whole cluster, for `gpu-cluster doctor`."""
