"""Run a whole CUDA program against a stand-in for the runtime, which checks each launch on the CPU."""
