"""Downloads, builds and caches the real programs that a rehearsal runs."""
