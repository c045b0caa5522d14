"""Collect garbage less often while IR is built, since IR is many small, long-lived objects."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

YOUNG_OBJECTS = 20_000
"""The new objects after which Python collects. At its default of 700, that can take a third of the time."""


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """For work in a user's process, whose own setting is put back afterwards."""
    before = gc.get_threshold()
    if not 0 < before[0] < YOUNG_OBJECTS:
        yield
        return
    gc.set_threshold(YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
