"""The calls through which gpusync's own code in a Python program speaks to the stand-in GPUs."""

from gpusync.programs.api.python import operators, session  # noqa: F401
