"""LLVM IR for AMD GPUs, as clang and Triton write it, translated for the CPU and the checker."""
