import itertools

import pytest

import gpusync as gs


@pytest.fixture
def load(tmp_path):
    """Gives the module of a text of OpenCL C."""
    numbers = itertools.count()

    def load(text, **options):
        path = tmp_path / f"source{next(numbers)}.cl"
        path.write_text(text, encoding="utf-8", newline="")
        return gs.load(path, **options)

    return load
