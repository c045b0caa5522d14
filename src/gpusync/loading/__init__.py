"""Kernels that were written for another compiler: CUDA C++, PTX, Triton, Numba and CuPy."""
