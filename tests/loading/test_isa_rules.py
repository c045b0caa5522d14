"""Each kernel of isa_rules.cu gets the verdict that the PTX ISA gives it. The verdicts are model-labelled."""

from pathlib import Path

import numpy as np
import pytest

import gpusync as gs
from tests.support import slow

pytestmark = slow
PAIR, WARP, TWO_WARPS = {"grid": 2, "block": 32, "cluster": 2}, {"block": 32}, {"block": 64}
FAULTS = [
    ("dsm_before_start", PAIR, (), "bounds", "may not have started", "this_cluster().sync()` before"),
    *(
        (name, PAIR, (reader,), "bounds", "may have ended", "this_cluster().sync()` after")
        for name in ("dsm_after_exit", "dsm_after_exit_busy")
        for reader in (0, 1)
    ),
    ("async_own_read", WARP, (), "race", "no wait", "add `__pipeline_wait_prior(0)`"),
    ("async_own_source_write", WARP, (), "race", "a `cp.async`'s read", "add `__pipeline_wait_prior(0)`"),
    ("async_twice", WARP, (), "race", "no wait", "`__pipeline_commit()` and `__pipeline_wait_prior(0)`"),
    ("ldg_own_write", WARP, (), "race", "read-only cache", "use a plain load"),
    ("red_mixed_with_sync", TWO_WARPS, (), "barrier", "reduces", "use the reduction"),
    ("cluster_aligned_divergent", PAIR, (), "barrier", "aligned cluster barrier", "drop `.aligned`"),
    ("mbarrier_uninitialised", WARP, (), "barrier", "uninitialised", "`mbarrier.init`"),
    ("mbarrier_too_many", TWO_WARPS, (), "barrier", "before anybody has waited", "make the count 64"),
    ("bulk_then_syncthreads", WARP, (), "race", "no wait on the mbarrier", "add a wait on `bar`"),
]


def check(name, launch, *arguments, **options):
    kernel = gs.load(Path(__file__).with_name("isa_rules.cu"))[name]
    return gs.check(
        kernel.configure(**{"grid": 1, **launch}), np.arange(128, dtype=np.int32), *arguments, **options
    )


@pytest.mark.parametrize("name, launch, arguments, kind, message, advice", FAULTS)
def test_a_broken_rule_is_one_finding(name, launch, arguments, kind, message, advice):
    (finding,) = check(name, launch, *arguments).findings
    assert finding.kind == kind and message in finding.message and advice in finding.fix, finding
    assert finding.verified == finding.fix.startswith("add")


@pytest.mark.parametrize(
    "name, launch", [("volatile_mixed_size", {"grid": 2, "block": 1}), ("exit_publishes", TWO_WARPS)]
)
def test_a_vectors_element_may_be_read_alone_and_an_exit_counts_as_an_arrival(name, launch):
    report = check(name, launch, strict=True)
    assert report.ok, report


def test_a_default_wait_for_a_peers_store_is_a_convention():
    report = check("st_async_default_wait", PAIR)
    assert report.ok and [each.name for each in report.conventions] == ["default-wait"], report
    (finding,) = check("st_async_default_wait", PAIR, strict=True).findings
    assert finding.verified and "try_wait.parity.acquire.cluster" in finding.diff, finding
