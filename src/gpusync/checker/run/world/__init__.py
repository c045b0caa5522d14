"""Describe what is checked: the tasks, their threads and their memory, with the engine's numbers for each."""
