"""HIP's calls. One that has a namesake in CUDA shares its function, so only what differs is written here."""

from gpusync.programs.api.hip import allocation, kernels, modules, namesakes, streams  # noqa: F401
