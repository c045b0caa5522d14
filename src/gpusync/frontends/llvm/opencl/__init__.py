"""The built-in functions of OpenCL C, which clang leaves as calls with mangled names.

Sections and rules are those of the OpenCL C specification and of the API specification's "Memory Model".
"""

from gpusync.frontends.llvm.opencl import (  # noqa: F401
    atomics,
    conversions,
    copies,
    geometry,
    groups,
    integers,
    maths,
    printing,
    synchronization,
    vectors,
    work_items,
)
from gpusync.frontends.llvm.opencl.table import call_builtin

__all__ = ["call_builtin"]
