"""GPU synchronization that is portable, fast and checked."""

import functools
import importlib
import os
from typing import TYPE_CHECKING

import gpusync.cache as _  # noqa: F401  It records the time before other modules are imported.
from gpusync import forks as _forks

__version__ = "0.1.0"

if TYPE_CHECKING:
    from numpy import (
        bool,
        float16,
        float32,
        float64,
        int8,
        int16,
        int32,
        int64,
        uint8,
        uint16,
        uint32,
        uint64,
    )
    from numpy import bool as bool_

    from gpusync.checker.api import check, check_together, checking, on, tune
    from gpusync.checker.diversion import InconclusiveWarning
    from gpusync.checker.report.findings import Finding
    from gpusync.checker.report.report import CheckError, Report
    from gpusync.checker.tuning.result import Tuning
    from gpusync.frontends.python.definitions import Const, function, record
    from gpusync.frontends.python.primitives import (
        atomic_add,
        atomic_and,
        atomic_cas,
        atomic_exchange,
        atomic_load,
        atomic_max,
        atomic_min,
        atomic_or,
        atomic_store,
        atomic_sub,
        atomic_xor,
        ballot,
        bitcast,
        block_id,
        clock,
        dynamic_shared_array,
        exit,
        fence,
        fma,
        is_shared,
        lane_id,
        lane_mask,
        leading_zeros,
        load_vector,
        local_array,
        memory_fence,
        num_blocks,
        num_lanes,
        num_threads,
        popcount,
        shared_array,
        sleep,
        static_range,
        store_vector,
        sync_lane,
        thread_id,
        trailing_zeros,
    )
    from gpusync.frontends.python.values import bfloat16, float8_e4m3fn, float8_e5m2
    from gpusync.ir.source import CompileError
    from gpusync.ir.types import Order, Scope
    from gpusync.library.approximations import fast_divide, fast_exp, rsqrt
    from gpusync.library.barriers import arrive_threads, sync_threads
    from gpusync.library.channel import Channel
    from gpusync.library.claims import block_claim, lane_claim
    from gpusync.library.clusters import (
        arrive_cluster,
        cluster_rank,
        cluster_size,
        peer_shared_array,
        sync_cluster,
        wait_cluster,
    )
    from gpusync.library.combining import combining
    from gpusync.library.fences import (
        GLOBAL_MEM_FENCE,
        LOCAL_MEM_FENCE,
        mem_fence,
        read_mem_fence,
        threadfence,
        threadfence_block,
        threadfence_system,
        write_mem_fence,
    )
    from gpusync.library.grid_barrier import GridBarrier
    from gpusync.library.last_block import last_block
    from gpusync.library.latch import Latch
    from gpusync.library.match import match_all, match_any
    from gpusync.library.mutex import Mutex
    from gpusync.library.mutex_array import MutexArray
    from gpusync.library.position import global_id, lanes_below, warp_id
    from gpusync.library.reductions import block_scan, block_sum, lane_scan, lane_sum
    from gpusync.library.semaphore import Semaphore
    from gpusync.library.shuffles import (
        is_first_lane,
        read_first_lane,
        shuffle_down,
        shuffle_idx,
        shuffle_up,
        shuffle_xor,
    )
    from gpusync.loading.api import load, loads
    from gpusync.loading.arguments.local_memory import local_memory
    from gpusync.loading.arguments.multicast import multicast
    from gpusync.loading.arguments.tensor_maps import tensor_map
    from gpusync.loading.module import Module
    from gpusync.runtime.arrays.array import Array, mapped_array, to_device, zeros
    from gpusync.runtime.arrays.retention import synchronize
    from gpusync.runtime.device import Device, DeviceError, LaunchError
    from gpusync.runtime.discovery import devices
    from gpusync.runtime.launch.kernel import Kernel, kernel
    from gpusync.runtime.launch.launch import Launch
else:
    # Each name is imported on first use, so that a program or a command waits only for what it needs.

    @functools.cache
    def _homes():
        """The module of each public name, and its name there, as the imports above give them."""
        import ast

        with open(__file__, "rb") as file:
            block = next(node for node in ast.parse(file.read()).body if isinstance(node, ast.If))
        return {
            each.asname or each.name: (line.module, each.name) for line in block.body for each in line.names
        }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'gpusync' has no attribute {name!r}")
        with _forks.delaying_forks():
            module, own_name = _homes()[name]
            return globals().setdefault(name, getattr(importlib.import_module(module), own_name))

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "GLOBAL_MEM_FENCE",
    "LOCAL_MEM_FENCE",
    "Array",
    "Channel",
    "CheckError",
    "CompileError",
    "Const",
    "Device",
    "DeviceError",
    "Finding",
    "GridBarrier",
    "InconclusiveWarning",
    "Kernel",
    "Latch",
    "Launch",
    "LaunchError",
    "Module",
    "Mutex",
    "MutexArray",
    "Order",
    "Report",
    "Scope",
    "Semaphore",
    "Tuning",
    "arrive_cluster",
    "arrive_threads",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exchange",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "atomic_sub",
    "atomic_xor",
    "ballot",
    "bfloat16",
    "bitcast",
    "block_claim",
    "block_id",
    "block_scan",
    "block_sum",
    "bool",
    "bool_",
    "check",
    "check_together",
    "checking",
    "clock",
    "cluster_rank",
    "cluster_size",
    "combining",
    "devices",
    "dynamic_shared_array",
    "exit",
    "fast_divide",
    "fast_exp",
    "fence",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "fma",
    "function",
    "global_id",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_first_lane",
    "is_shared",
    "kernel",
    "lane_claim",
    "lane_id",
    "lane_mask",
    "lane_scan",
    "lane_sum",
    "lanes_below",
    "last_block",
    "leading_zeros",
    "load",
    "load_vector",
    "loads",
    "local_array",
    "local_memory",
    "mapped_array",
    "match_all",
    "match_any",
    "mem_fence",
    "memory_fence",
    "multicast",
    "num_blocks",
    "num_lanes",
    "num_threads",
    "on",
    "peer_shared_array",
    "popcount",
    "read_first_lane",
    "read_mem_fence",
    "record",
    "rsqrt",
    "shared_array",
    "shuffle_down",
    "shuffle_idx",
    "shuffle_up",
    "shuffle_xor",
    "sleep",
    "static_range",
    "store_vector",
    "sync_cluster",
    "sync_lane",
    "sync_threads",
    "synchronize",
    "tensor_map",
    "thread_id",
    "threadfence",
    "threadfence_block",
    "threadfence_system",
    "to_device",
    "trailing_zeros",
    "tune",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "wait_cluster",
    "warp_id",
    "write_mem_fence",
    "zeros",
]

# This is a child process of `gpusync check` or `pytest --gpusync-check`, so its launches are checked too.
if os.environ.get("GPUSYNC_MAILBOX"):
    importlib.import_module("gpusync.supervision.supervision").join_parent()
