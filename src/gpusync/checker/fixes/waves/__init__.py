"""The faults that only AMD has: code that assumes 32 lanes, and locks within a wave."""
