"""NVIDIA GPUs: the IR as PTX."""
