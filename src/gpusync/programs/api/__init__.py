"""Each vendor's runtime, as a thin layer that reads a call's arguments and drives the simulated GPUs."""
