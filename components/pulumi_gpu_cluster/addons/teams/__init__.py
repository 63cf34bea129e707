"""Teams: a namespace each, a quota on its GPUs, and its members' permissions."""
