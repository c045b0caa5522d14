"""Take each fence, barrier, order and scope of a correct kernel one step down.

Each mutant must give one finding, with a fix whose text makes it clean, unless SURVIVORS says why it is
still correct.
"""

import ast

import pytest

from tests.checker.support import CORRECT, case_of, changed, check, saved
from tests.support import slow

WEAKER = {
    "seq_cst": ["acq_rel"],
    "acq_rel": ["acquire", "release"],
    "acquire": ["relaxed"],
    "release": ["relaxed"],
    "device": ["block"],
    "block": ["warp"],
}
REPLACEMENTS = {
    "sync_threads": ["pass", "gs.sync_lane()"],
    "sync_lane": ["pass"],
    "fence": ["pass"],
    "threadfence_block": ["pass", 'gs.fence("seq_cst", "warp")'],
}
SURVIVORS = {}


def mutations(path):
    for call in ast.walk(ast.parse(path.read_text())):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
            yield from ((call, text) for text in REPLACEMENTS.get(call.func.attr, ()))
            for word in call.args:
                for weaker in WEAKER.get(getattr(word, "value", None), ()):
                    # A relaxed fence is no fence, which is already among the mutants.
                    if (call.func.attr, weaker) != ("fence", "relaxed"):
                        yield word, f'"{weaker}"'


def mutants():
    for path in CORRECT:
        for node, text in mutations(path):
            lines = path.read_text().splitlines(keepends=True)
            line = lines[node.lineno - 1]
            lines[node.lineno - 1] = line[: node.col_offset] + text + line[node.end_col_offset :]
            name = f"{path.stem}:{node.lineno}:{text.strip(chr(34))}"
            yield pytest.param(name, "".join(lines), id=name)


def test_the_corpus_is_wide_and_every_survivor_is_a_mutant():
    assert len(CORRECT) >= 15
    assert set(SURVIVORS) <= {mutant.id for mutant in mutants()}


@pytest.mark.parametrize("path", CORRECT, ids=lambda path: path.stem)
def test_the_original_is_clean(path):
    report = check(path)
    assert report.ok, report
    assert not report.launches[0].unreached
    assert report.outputs[2][0] == case_of(path)["out0"]


@pytest.mark.parametrize(("name", "source"), list(mutants()))
@slow
def test_the_mutant_is_caught_and_mended(name, source, tmp_path):
    path = saved(tmp_path, source)
    report = check(path)
    if name in SURVIVORS:
        assert report.ok, report
        return
    assert len(report.findings) == 1, report
    [finding] = report.findings
    assert finding.verified, report
    mended = check(changed(tmp_path, path, finding.changes), seed=1)
    assert mended.ok, f"{report}\n{mended}"
    assert mended.outputs[2][0] == case_of(path)["out0"]
