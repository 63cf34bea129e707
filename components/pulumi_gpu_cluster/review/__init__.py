"""Tells a reviewer whether a stack file is valid, what it costs, and what a change to it disrupts."""
