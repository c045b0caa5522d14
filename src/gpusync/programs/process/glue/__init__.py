"""The code that takes the place of NVIDIA's libraries in a program, and of ThreadSanitizer's.

It runs in the program's process. Its logic is in the kernel language, and `entries.py` gives it its C names.
"""

LINKED_BINARY = "__cudaRegisterLinkedBinary"
"""With a suffix for each source of relocatable device code. It hands its answer to its first argument."""
