"""TensorRT-RTX compiles kernels as it loads. These are the settings and the cache of that step."""

import math
import time
from collections.abc import Sequence
from typing import Any

from trtbench.build.kernel_cache import fingerprint
from trtbench.errors import InputError
from trtbench.spec.plan import Plan
from trtbench.spec.settings import RunSettings

from .cache import CacheFile
from .engine import LoadedEngine


class Jit:
    """The compiler's settings and cache. A TensorRT that compiles ahead of time has neither."""

    def __init__(self, engine: LoadedEngine, plan: Plan, settings: RunSettings, cache_key: Sequence[object]) -> None:
        self._cache: Any = None
        self._file: CacheFile | None = None
        self._reading_ms = 0.0
        self._trt = trt = engine.trt
        options = settings.context
        self._engine = engine
        self._has_own_graph = options.rtx_graph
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
        config = self.config_for(options.specialization or "eager")
        if settings.use_runtime_cache:
            self._cache = config.create_runtime_cache()
            # Kernels that were specialised earlier would be used whatever the strategy says.
            key = [*cache_key, options.specialization or "eager"]
            self._file = CacheFile("runtime", settings.runtime_cache, key, trt.log.warn, fingerprint(plan))
            start = time.perf_counter()
            if self._file.load(self._cache.deserialize):
                self._reading_ms = (time.perf_counter() - start) * 1e3
            trt.log.errors.clear()
            config.set_runtime_cache(self._cache)

    def config_for(self, specialization: str) -> Any:
        """The runtime config for creating contexts. All of them share the one cache."""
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
        """Save it, unless all that may have been compiled took less time than it takes to read."""
        if self._file and compiling_ms > self._reading_ms:
            data = self._cache.serialize()
            if data is not None:
                self._file.save(bytes(data))
        self._trt.log.errors.clear()
