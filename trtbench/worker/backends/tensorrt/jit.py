"""TensorRT-RTX compiles kernels as it loads. These are the settings and the cache of that step."""

import math
import time
from collections.abc import Sequence
from typing import Any

from trtbench.errors import InputError
from trtbench.spec.settings import RunSettings
from trtbench.worker.backends.tensorrt.cache import CacheFile
from trtbench.worker.backends.tensorrt.engine import LoadedEngine


class Jit:
    """`config` is for creating contexts, and None for a TensorRT that compiles ahead of time."""

    def __init__(
        self, engine: LoadedEngine, settings: RunSettings, cache_key: Sequence[object]
    ) -> None:
        self.config: Any = None
        self._cache: Any = None
        self._file: CacheFile | None = None
        self._reading_ms = 0.0
        self._trt = trt = engine.trt
        options = settings.context
        self._engine, self._has_own_graph = engine, options.rtx_graph
        self._configs: dict[str, Any] = {}
        if not trt.compiles_at_load:
            for flag, given in (
                ("--rtx-graph", options.rtx_graph),
                ("--specialization", options.specialization),
                ("--runtime-cache", settings.runtime_cache),
            ):
                if given:
                    raise InputError(f"{flag} is for TensorRT-RTX, and this is {trt.title}.")
            return
        # By default it runs fallback kernels while it compiles better ones, so times drift.
        self.config = self.config_for(options.specialization or "eager")
        if settings.use_runtime_cache:
            self._cache = self.config.create_runtime_cache()
            # Kernels that were specialised earlier would be used whatever the strategy says.
            key = [*cache_key, options.specialization or "eager"]
            self._file = CacheFile("runtime", settings.runtime_cache, key, trt.log.warn)
            start = time.perf_counter()
            if self._file.load(self._cache.deserialize):
                self._reading_ms = (time.perf_counter() - start) * 1e3
            trt.log.errors.clear()
            self.config.set_runtime_cache(self._cache)

    def config_for(self, specialization: str) -> Any:
        """All share the one cache."""
        if specialization not in self._configs:
            trt = self._trt
            self._configs[specialization] = config = self._engine.api.create_runtime_config()
            strategies = trt.api.DynamicShapesKernelSpecializationStrategy
            strategy = getattr(strategies, specialization.upper())
            config.dynamic_shapes_kernel_specialization_strategy = strategy
            if self._has_own_graph:
                graphs = trt.require(trt.api, "CudaGraphStrategy", "--rtx-graph")
                config.cuda_graph_strategy = graphs.WHOLE_GRAPH_CAPTURE
            if self._cache is not None:
                config.set_runtime_cache(self._cache)
        return self._configs[specialization]

    def save_cache(self, compiling_ms: float = math.inf) -> None:
        """Unless all that may have been compiled took less time than the cache takes to read."""
        worth_it = compiling_ms > self._reading_ms
        if self._file and worth_it and (data := self._cache.serialize()) is not None:
            self._file.save(bytes(data))
        self._trt.log.errors.clear()
