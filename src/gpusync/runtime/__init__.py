"""Kernels, arrays and launches."""
