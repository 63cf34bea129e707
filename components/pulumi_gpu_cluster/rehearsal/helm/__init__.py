"""The Helm repository of a rehearsal, and the fake charts that it serves."""
