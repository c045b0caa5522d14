"""Litmus tests: a parser, the axiomatic PTX memory model, a hardware runner and the conformance suite."""
