"""Wait for a condition without holding up the other lanes of a lockstep wave."""

from collections.abc import Callable, Iterator

from gpusync.frontends.python.definitions import record
from gpusync.frontends.python.intrinsics import has
from gpusync.frontends.python.primitives import ballot, lane_mask


@record
class Retry:
    """`with Retry(ready):` runs its block once, as soon as `ready()` is true.

    In lockstep, a lane that leaves a loop waits at its end for the rest of the wave. If those lanes are
    waiting for this lane's block, the block must therefore run inside the loop. LLVM would move it out again,
    unless the loop's condition is a ballot.
    """

    ready: Callable[[], bool]
    already: bool = False
    """Whether `ready()` is already known to be true, and need not be called."""

    def __enter__(self) -> Iterator[None]:
        if has("lockstep"):
            together, pending = lane_mask(), True
            while ballot(pending, together):
                if pending and (self.already or self.ready()):
                    yield
                    pending = False
        else:
            if not self.already:
                while not self.ready():
                    pass
            yield

    def __exit__(self, *_: object) -> None:
        """Nothing is held."""
