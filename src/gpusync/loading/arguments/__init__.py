"""Turn the Python values that a loaded kernel is given into the bytes of its parameters."""
