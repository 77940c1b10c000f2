"""Classic TensorRT's cache of kernel timings, which speeds up later builds."""

from collections.abc import Sequence
from typing import Any

from trtbench.spec.build_settings import BuildSettings
from trtbench.worker.backends.tensorrt.cache import CacheFile
from trtbench.worker.backends.tensorrt.flavour import TensorRT


class TimingCache:
    def __init__(
        self, trt: TensorRT, config: Any, options: BuildSettings, key: Sequence[object]
    ) -> None:
        self._config = config
        self._file: CacheFile | None = None
        if trt.compiles_at_load:
            if options.timing_cache:
                trt.log.warn(
                    "no-effect",
                    "--timing-cache did nothing: TensorRT-RTX times no kernels as it builds. "
                    "Its counterpart is --runtime-cache.",
                )
        elif options.use_timing_cache:
            self._file = CacheFile("timing", options.timing_cache, key, trt.log.warn)
            self._cache: Any = None
            self._file.load(self._attach)
            trt.log.errors.clear()
            if self._cache is None:
                self._attach(b"")

    def _attach(self, data: bytes) -> bool:
        cache = self._config.create_timing_cache(data)
        if cache is None or not self._config.set_timing_cache(cache, False):
            return False
        self._cache = cache
        return True

    def _merge(self, theirs: bytes) -> bytes:
        if (other := self._config.create_timing_cache(theirs)) is not None:
            self._cache.combine(other, False)
        return bytes(self._cache.serialize())

    def save(self) -> None:
        if self._file and self._cache is not None:
            self._file.save(bytes(self._cache.serialize()), self._merge)
