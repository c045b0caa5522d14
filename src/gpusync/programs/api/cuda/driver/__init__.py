"""The driver's calls that the runtime lacks, or that take other arguments than the runtime's do."""

from gpusync.programs.api.cuda.driver import (  # noqa: F401
    contexts,
    copies,
    devices,
    entry_points,
    launches,
    modules,
    pointers,
    tensor_maps,
)
