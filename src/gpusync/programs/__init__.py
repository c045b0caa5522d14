"""Run a whole CUDA or HIP program on simulated GPUs, which check each launch on the CPU.

The program runs in a process of its own. A preloaded library, the *glue*, takes the place of the vendor's
libraries there, and sends each call as a *request* to this process, the *server*.
"""
