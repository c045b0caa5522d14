"""The kernel language: a statically typed subset of Python."""
