"""Marks that let Nsight Systems capture the timed passes and nothing else."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from typing import Any

from trtbench.spec.warnings import Warn

from .driver import check, driver


def under_nsight() -> bool:
    return any(name in os.environ for name in ("NSYS_PROFILING_SESSION_ID", "CUDA_INJECTION64_PATH"))


class Markers:
    """A profiler capture range round all timed blocks, and an NVTX range round each."""

    def __init__(self, warn: Warn) -> None:
        self._capturing = False
        self._nvtx: Any = None
        try:
            self._nvtx = importlib.import_module("nvtx")
        except ImportError:
            warn(
                "no-nvtx-ranges",
                "The passes have no NVTX ranges, because the nvtx package is missing. Run: pip install nvtx",
            )

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        if not self._capturing:
            check(driver.cuProfilerStart())
            self._capturing = True
        with self._nvtx.annotate(f"trtbench {name}") if self._nvtx else contextlib.nullcontext():
            yield

    def finish(self) -> None:
        if self._capturing:
            check(driver.cuProfilerStop())
            self._capturing = False
