"""Keep the results of slow work on disk, in `$XDG_CACHE_HOME/gpusync`.

A damaged, stale or unwritable cache only costs time. The least recently used entries are evicted.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from gpusync.forks import delaying_forks

T = TypeVar("T")
PACKAGE = Path(__file__).parent
MOST_BYTES = 1 << 30
_SETTLED = time.time() - 2
"""A source file last changed before this time is taken to match the module that was imported from it."""
_ENTRY_NAME = re.compile("[0-9a-f]{32}")
_TURNS: weakref.WeakValueDictionary[str, threading.RLock] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_TURNS.clear)
_is_storing = True


class Stamp(NamedTuple):
    """File metadata that changes with the contents, even if a tool restores the modification time."""

    inode: int
    size: int
    modified: int
    changed: int


def cached(name: str, key: bytes, make: Callable[[], bytes]) -> bytes:
    """The bytes stored under `name` with this `key`. If there are none, store what `make` gives."""
    with _turn(name):
        contents = fetch(name, key)
        if contents is None:
            store(name, key, contents := make())
    return contents


def kept(name: str, make: Callable[[], T], *inputs: bytes) -> T:
    """Cache what `make` gives. It may depend only on the name, the inputs and gpusync's sources."""
    sources = _package_digest()
    if not sources:
        return make()
    name = f"{name} {PACKAGE} {sys.implementation.cache_tag} {digest(*map(digest, inputs)).hex()}"
    with _turn(name):
        if (stored := fetch(name, sources)) is not None:
            return cast(T, pickle.loads(stored))
        made = make()
        # A module that `make` has imported may be newer than the digest.
        if _sources_as_of(len(sys.modules)) == _first_sources():
            store(name, sources, pickle.dumps(made))
    return made


@contextlib.contextmanager
def _turn(name: str) -> Iterator[None]:
    """Threads that want one entry take turns, so that only the first makes it."""
    with delaying_forks(), _TURNS.setdefault(name, threading.RLock()):
        yield


def fetch(name: str, key: bytes) -> bytes | None:
    """Each name has one file. It starts with a digest of the key and the contents, so damage is noticed."""
    path = _path(name)
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == digest(key, contents := stored[32:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return contents
    return None


def stop_storing() -> None:
    """Make the cache read-only, in a process whose results may no longer be right."""
    global _is_storing
    _is_storing = False


def store(name: str, key: bytes, contents: bytes) -> None:
    if not _is_storing:
        return
    path, seal = _path(name), digest(key, contents)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(seal + contents)
            draft.replace(path)
        # The digest serves as a random number. So the folder is listed about once each time that a sixteenth
        # of MOST_BYTES has been written.
        if int.from_bytes(seal) % (MOST_BYTES // 16) < len(contents):
            _make_room(path.parent)


def _path(name: str) -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "gpusync", digest(os.fsencode(name)).hex()[:32])


def _make_room(folder: Path) -> None:
    entries = [(each.stat(), each) for each in folder.iterdir() if _ENTRY_NAME.fullmatch(each.name)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


def digest(*parts: bytes) -> bytes:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part)
    return hasher.digest()


@functools.cache
def _package_digest() -> bytes | None:
    """None if the package's files may differ from the modules that were imported."""
    files = _first_sources()
    if not files or max(each.modified for each in files.values()) > _SETTLED * 1e9:
        return None
    key = repr([tuple(files), *map(tuple, files.values())]).encode()
    return cached(f"sources {PACKAGE}", key, lambda: digest(*(Path(path).read_bytes() for path in files)))


@functools.cache
def _first_sources() -> dict[str, Stamp]:
    return _sources_as_of(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _sources_as_of(modules: int) -> dict[str, Stamp]:
    """The argument is only the cache's key: the files are checked again after any import."""
    return dict(sorted((each.path, stamp(each.stat())) for each in _python_files(str(PACKAGE))))


def stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _python_files(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _python_files(entry.path)
