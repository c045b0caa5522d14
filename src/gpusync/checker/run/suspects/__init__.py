"""Decide, mostly by further passes, which of the suspect loads and shuffles of a run are faults."""
