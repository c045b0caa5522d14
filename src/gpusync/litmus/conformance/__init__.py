"""Test whether a device, its driver and the compiler keep gpusync's promises."""
