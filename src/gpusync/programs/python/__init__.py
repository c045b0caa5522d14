"""The code that runs inside a Python program, to put torch, Triton, Numba and CuPy on simulated GPUs."""
