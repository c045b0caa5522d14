"""Run the work that a program has issued, and check it."""
