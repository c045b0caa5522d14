"""The code that takes the place of NVIDIA's libraries in a program, and of ThreadSanitizer's.

It runs in the program's process. Its logic is in the kernel language, and `entries.py` gives it its C names.
"""

LIBRARY = "libgpusync-glue.so"
LINKED_BINARY = "__cudaRegisterLinkedBinary"
"""The prefix of a function that relocatable code calls for each source. Its first argument is a callback."""


def is_hip(function: str) -> bool:
    return function.startswith(("hip", "__hip"))


def namesake(function: str) -> str:
    """CUDA's name for one of HIP's functions. Any other name stays."""
    return function.replace("hip", "cuda", 1) if is_hip(function) else function
