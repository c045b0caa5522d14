"""Run other compilers (nvcc, NVRTC, ptxas, clang, Triton and Numba), and cache what they make."""
