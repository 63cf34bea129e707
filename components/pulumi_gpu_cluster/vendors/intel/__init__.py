"""Intel GPUs, through Intel's device plugin operator."""
