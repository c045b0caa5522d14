"""The arena: the range of addresses that holds all device allocations, in the server and in the program."""

BASE = 1 << 45
"""This is far from every address that Linux chooses by itself."""
SPAN = 1 << 42
