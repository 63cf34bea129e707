"""Model servers and other servers on GPUs, each with an address inside the cluster."""
