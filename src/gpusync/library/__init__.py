"""The parts of the kernel language that are written in it, once for every target."""
