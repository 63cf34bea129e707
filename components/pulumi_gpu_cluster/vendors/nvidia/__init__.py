"""NVIDIA GPUs, whole or as MIG slices, through NVIDIA's GPU Operator."""
