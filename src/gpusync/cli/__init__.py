"""Thin commands over the public calls."""
