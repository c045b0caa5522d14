"""Load kernels written for another compiler: CUDA C++, PTX, HIP, OpenCL C, Triton, Numba and CuPy."""
