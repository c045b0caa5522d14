"""The part of `gpusync bench` that needs a checkout: the peers, and the suites that time other files."""

from pathlib import Path

BENCHMARKS = Path(__file__).parent
EXAMPLES = BENCHMARKS.parent / "examples"
