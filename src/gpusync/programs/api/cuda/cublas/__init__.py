"""cuBLAS's handles and matrix products, which tests use as their reference."""

from gpusync.programs.api.cuda.cublas import blas, handles, lt  # noqa: F401
