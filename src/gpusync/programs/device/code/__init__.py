"""A program's device code: its modules, kernels and variables, and the sources that they come from."""
