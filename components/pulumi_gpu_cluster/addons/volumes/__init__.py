"""Storage that every node can write at once, and that stays unless its owner gives it up."""
