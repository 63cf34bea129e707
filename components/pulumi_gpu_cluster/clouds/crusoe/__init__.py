"""Crusoe Managed Kubernetes."""
