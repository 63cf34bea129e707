"""A simulated Crusoe project, served over HTTP on loopback."""
