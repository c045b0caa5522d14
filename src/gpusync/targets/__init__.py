"""Targets turn the IR into code for one kind of processor."""
