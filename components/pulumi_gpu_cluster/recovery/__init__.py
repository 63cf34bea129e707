"""Makes a stack ready for `pulumi up` after a run was killed or its cluster was deleted."""
