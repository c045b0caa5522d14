"""The calls that gpusync's own code in a Python program makes to the simulated GPUs."""

from gpusync.programs.api.python import operators, session  # noqa: F401
