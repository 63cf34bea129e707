"""Reads a stack file, validates it against the add-ons and clouds, and explains its problems. Imports no Pulumi."""
