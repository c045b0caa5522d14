"""Have `torch.compile` launch its kernels through Triton, and run each one that it would time just once."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from gpusync.loading.import_hooks import after_import
from gpusync.programs.python.client import Client

_ENVIRONMENT = {
    # Inductor's own launcher loads machine code.
    "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}
_FOLDER = "gpusync"


def adapt(client: Client) -> None:
    os.environ.update(_ENVIRONMENT)
    after_import("torch._inductor.runtime.cache_dir_utils", _keep_own_cache)
    after_import("torch._inductor.config", _forget_choices)
    after_import("torch._inductor.runtime.benchmarking", _run_each_once)
    after_import("torch._inductor.compile_fx", _capture_no_graphs)


def _keep_own_cache(folders: Any) -> None:
    """A later run on a GPU must not find the choices that are made here."""
    if os.path.basename(usual := folders.cache_dir()) != _FOLDER:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(usual, _FOLDER)


def _forget_choices(config: Any) -> None:
    config.autotune_local_cache = config.autotune_remote_cache = config.fx_graph_remote_cache = False


def _run_each_once(benchmarking: Any) -> None:
    def run_once(launch: Callable[[], object], /, *_: object, **__: object) -> float:
        launch()
        return 1.0

    benchmarking.benchmarker.benchmark_gpu = run_once


def _capture_no_graphs(compiler: Any) -> None:
    """Turn off CUDA graphs, which would only replay the same launches."""
    compiler.cudagraphify = lambda model, /, *_, **__: model
