"""What a front end for compiled code, such as PTX, gives to `loading/`: a module of kernels and variables.

Kernels and variables are named by their symbols, which for C++ are mangled.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gpusync.ir.program import Program, Traits, Variable
from gpusync.ir.types import Scalar, Space

Sizes = tuple[int, int, int]
LARGEST = {Space.GLOBAL: 1 << 32, Space.SHARED: 1 << 18, Space.LOCAL: 1 << 19}
"""The most bytes that a variable may have."""


class Parameter(NamedTuple):
    name: str
    type: str
    """A letter and a width, as in u64: s for signed, u for unsigned, f for float, and b for untyped bits.

    A pointer is u64 or b64, and some compilers declare a float as b32.
    """
    offset: int
    size: int
    is_struct: bool
    """Whether the parameter is declared as an array of bytes."""
    alignment: int = 1
    declared: tuple[str, str] | None = None
    """Its name and type in the source, if the compiler has recorded them, as it does for OpenCL C."""

    @property
    def is_local_memory(self) -> bool:
        """Whether it is OpenCL's `__local` pointer, for which a launch gives only a size."""
        return bool(self.declared and self.declared[1].startswith("__local "))


class Signature(NamedTuple):
    """What a kernel asks of a launch."""

    parameters: tuple[Parameter, ...]
    size: int
    """The bytes of the packed parameters."""
    most_threads: int | None = None
    """The most threads that a block may have."""
    block: Sizes | None = None
    """The only block size that the kernel may have."""
    cluster: Sizes | None = None
    """The cluster size that was compiled in."""
    dimensions_at: int | None = None
    """The offset of a uint32 that follows the parameters, for a kernel that asks how many axes it has."""


class Module(Protocol):
    """Any thread may call any method. Text that is not valid raises `CompileError`."""

    text: str
    file: str
    """The file name for errors, and for the spans of code that has no line information."""

    @property
    def target(self) -> str:
        """The architecture that the module was compiled for, such as sm_90."""

    @property
    def kernels(self) -> list[str]: ...

    @property
    def variables(self) -> list[str]:
        """The variables that outlive a launch, and that the host can reach."""

    def refusal(self, traits: Traits) -> str | None:
        """Why the kernels cannot run on a target with these traits, as words to follow a kernel's name."""

    def signature(self, kernel: str) -> Signature: ...

    def variable(self, name: str) -> Variable:
        """One of `variables`: the same object that the module's programs use."""

    def program(self, kernel: str, cooperative: bool = False) -> Program:
        """Translate a kernel, which reads its arguments through `Op.PARAMETERS`.

        An access through a local pointer must be known to stay inside its variable, since no guard tests it.
        Only a `cooperative` launch has the workspace for a grid sync.
        """

    def declared_at(self, kernel: str) -> tuple[str, int] | None:
        """The file and line of a kernel's source, if the module has line information."""

    def parameter_loads(self, kernel: str, parameter: str) -> dict[int, Scalar]:
        """By offset, the type of each field that a kernel is known to read from a struct parameter."""
