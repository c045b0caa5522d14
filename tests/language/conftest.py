import importlib.util
import itertools
import textwrap

import pytest

HEADER = "import dataclasses, math, operator\nimport numpy as np\nimport gpusync as gs\n"


@pytest.fixture
def module(tmp_path):
    """`module(source)` imports the source from a file of its own, after three lines of usual imports."""
    numbers = itertools.count()

    def load(source):
        path = tmp_path / f"kernels_{next(numbers)}.py"
        path.write_text(HEADER + textwrap.dedent(source), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        loaded = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(loaded)
        return loaded

    return load


@pytest.fixture
def any_width(device):
    """For tests in which the number of lanes plays no part."""
    if not device.is_gpu and device.lanes == 64:
        pytest.skip("the same code as with 32 lanes")
