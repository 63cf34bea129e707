"""Builds the Kubernetes objects, and parts of objects, that several add-ons need."""
