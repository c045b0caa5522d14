"""HIP's calls. Most share the handler of their CUDA namesake, so only what differs is written here."""

from gpusync.programs.api.hip import allocation, kernels, modules, namesakes, streams  # noqa: F401
