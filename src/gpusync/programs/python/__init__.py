"""The code that runs inside a Python program, to bring torch, Triton, Numba and CuPy to the stand-in GPUs."""
