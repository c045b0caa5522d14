"""Find the weakest change to the source that removes a fault, and verify it."""
