"""Timing one piece of work on a device, out of a cold cache."""

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

Work = Callable[[], object]

_WARM_UPS = 2
_FLUSH_BYTES = 256 * 2**20  # several times an H100's L2, or what one CPU core can reach


class Timing(NamedTuple):
    ms: float  # the median
    spread: float  # the interquartile range over the median


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    meminfo = Path("/proc/meminfo")
    for line in meminfo.read_text().splitlines() if meminfo.exists() else ():
        if line.startswith("MemAvailable:"):
            return int(line.split()[1]) * 1024
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2


def require_memory(size_bytes: float, device: torch.device) -> None:
    """A CPU process that outgrows memory is killed rather than told."""
    if size_bytes > free_bytes(device):
        raise torch.OutOfMemoryError(f"{size_bytes / 2**30:.1f} GiB are needed")


class Stopwatch:
    def __init__(self, device: torch.device, repeats: int) -> None:
        self.uncaptured = 0  # pieces of work that refused to be captured, and ran eagerly
        self._on_gpu, self._repeats = device.type == "cuda", repeats
        self._flush = torch.zeros(_FLUSH_BYTES // 4, device=device)

    @torch.no_grad()
    def time(self, work: Work, capture: bool) -> Timing:
        """`capture` asks for a CUDA graph, which takes the host's launch time out."""
        for _ in range(_WARM_UPS):
            work()
        if self._on_gpu and capture:
            work = self._captured(work)
        samples_ms = []
        for _ in range(self._repeats):
            self._flush.add_(1)
            samples_ms.append(_gpu_ms(work) if self._on_gpu else _cpu_ms(work))
        low, median, high = np.percentile(samples_ms, [25, 50, 75]).tolist()
        return Timing(median, (high - low) / median)

    def _captured(self, work: Work) -> Work:
        if _waits_for_host(work):  # as some expert layers do
            self.uncaptured += 1
            return work
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        graph.replay()
        return graph.replay


def _waits_for_host(work: Work) -> bool:
    """Asked beforehand, because a capture that fails leaves CUDA's streams in disorder."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        heard.clear()  # the mode announces itself
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return any("synchroniz" in str(warning.message) for warning in heard)


def _cpu_ms(work: Work) -> float:
    start_s = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start_s)


def _gpu_ms(work: Work) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))
