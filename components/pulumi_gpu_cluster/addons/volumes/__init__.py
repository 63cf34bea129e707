"""Storage that every node can write at once, and that no edit deletes."""
