"""Kubernetes Jobs that run once the GPUs are ready."""
