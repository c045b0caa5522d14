"""Run a user's suite on an array library under `pytest --gpusync-check`, and give each test's verdict."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gpusync
from gpusync.checker.report.report import Report

CASES, SUITES = Path(__file__).parent / "cases/python", Path(__file__).parent / "sources/arrays"
COMMANDS = {
    "pytest": ["pytest", "--gpusync-check"],
    "check": ["gpusync", "check"],
    "run": ["gpusync", "run", sys.executable],
}
RECORDER = """
import json
import numpy

numpy.row_stack = numpy.vstack  # numba-cuda 0.30 needs it, and NumPy 2.5 has dropped it.

def pytest_runtest_logreport(report):
    if report.when == "call":
        with open("verdicts", "a") as file:
            print(json.dumps([report.head_line, report.passed, report.gpusync_report]), file=file)
"""


def run(command, arguments, folder, **environment):
    words = [sys.executable, "-m", *COMMANDS[command], *arguments]
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    environment |= {"PYTHONPATH": os.pathsep.join([str(Path(gpusync.__file__).parents[1]), *inherited])}
    return subprocess.run(words, cwd=folder, env=os.environ | environment, capture_output=True, text=True)


def verdicts(folder, *files):
    """By name, whether each test passed, and its report."""
    for file in files:
        shutil.copy(file, folder)
    (folder / "conftest.py").write_text(RECORDER)
    done = run("pytest", ["--tb=short", *(file.name for file in files)], folder)
    assert done.returncode == 1, done.stdout + done.stderr
    (folder / "output").write_text(done.stdout)
    records = map(json.loads, (folder / "verdicts").read_text().splitlines())
    return {name: (passed, Report.from_json(report)) for name, passed, report in records}


def assert_judged_as_named(results):
    """Each test's name ends with the kind of finding that it should get, if any."""

    def verdict(passed, report):
        kinds = {finding.kind for finding in report.findings}
        return (
            ("clean" if report.ok else "") if passed else "refused" if report.inconclusive else "".join(kinds)
        )

    expected = {
        name: next(
            (
                kind
                for kind in ("race", "bounds", "uninitialised", "refused")
                if name.rstrip("]").endswith(kind)
            ),
            "clean",
        )
        for name in results
    }
    expected |= dict.fromkeys(results.keys() & {"test_flip", "test_roll", "test_accumulate"}, "race")
    assert {name: verdict(*result) for name, result in results.items()} == expected


def assert_case_is_judged(case, test, command, is_fixed, folder):
    ending = "\nimport numpy\nnumpy.row_stack = numpy.vstack\n" + (command != "pytest") * f"{test}()\n"
    (folder / case).write_text((CASES / case).read_text() + ending)
    done = run(command, [case], folder, **{"FIXED": "1"} if is_fixed else {})
    output = done.stdout + done.stderr
    assert (done.returncode == 0, "error[race]" not in output) == (is_fixed, is_fixed), output
