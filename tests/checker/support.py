"""Load the kernels of the checker's tests, check them, and apply a fix to their source."""

import difflib
import itertools
import os
import runpy
import textwrap
from pathlib import Path

import numpy as np

import gpusync as gs
from gpusync.checker.patches import apply_changes

HERE = Path(__file__).parent
FAULTS = sorted((HERE / "faults").glob("*.py"))
CORRECT = sorted((HERE / "correct").glob("*.py"))

_serial = itertools.count()


def arrays():
    return [np.zeros(256, np.int32) for _ in range(3)]


def on_case(call, path, kernel="kernel", **options):
    """`gs.check` or `gs.tune` of a kernel in a file, launched as the file's CASE says."""
    names = runpy.run_path(str(path))
    case = names["CASE"]
    options = {name: case[name] for name in ("target", "resident") if name in case} | options
    return call(names[kernel][case["grid"], case["block"]], *arrays(), **options)


def check(path, kernel="kernel", **options):
    return on_case(gs.check, path, kernel, **options)


def case_of(path):
    return runpy.run_path(str(path))["CASE"]


def saved(folder, text):
    path = folder / f"kernel_{next(_serial)}.py"
    path.write_text(text, encoding="utf-8")
    return path


def written(folder, body, grid=2, block=1, helpers=""):
    """A file whose `kernel(data, flags, out)` has this body."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    head = f"import gpusync as gs\nCASE = dict(grid={grid}, block={block})\n{textwrap.dedent(helpers)}"
    return saved(folder, f"{head}\n@gs.kernel\ndef kernel(data, flags, out):\n{body}\n")


def changed(folder, path, changes):
    """A copy of a file, with the text of a fix or a tuning applied."""
    assert changes
    return saved(folder, "".join(apply_changes(path.read_text("utf-8").splitlines(keepends=True), changes)))


def compare_with_golden(text, path):
    """Run with GPUSYNC_UPDATE_GOLDEN=1 to write the files anew, and then read their diff."""
    if os.environ.get("GPUSYNC_UPDATE_GOLDEN"):
        path.write_text(f"{text}\n", encoding="utf-8")
    recorded = path.read_text("utf-8")
    assert f"{text}\n" == recorded, "\n".join(difflib.ndiff(recorded.splitlines(), text.splitlines()))
