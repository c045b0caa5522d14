"""Rewrite a kernel so that it calls the engine, and compile it."""
