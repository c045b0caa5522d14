"""The simulated GPUs, independent of any vendor's API: their memory and streams, and the work run on them."""
