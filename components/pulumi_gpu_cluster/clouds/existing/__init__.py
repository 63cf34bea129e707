"""A cluster that the stack does not build: another cloud's, a rented box, a workstation."""
