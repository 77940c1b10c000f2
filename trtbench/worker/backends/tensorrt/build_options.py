"""The builder's options that do not depend on the network, and its cache of kernel timings."""

import os
from collections.abc import Sequence
from typing import Any

from trtbench.errors import InputError
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.settings import RunSettings

from .cache import CacheFile
from .flavour import TensorRT

_DLA_POOLS = {"sram": "DLA_MANAGED_SRAM", "local": "DLA_LOCAL_DRAM", "global": "DLA_GLOBAL_DRAM"}
_COMPATIBILITY = {"ampere+": "AMPERE_PLUS", "same-compute-capability": "SAME_COMPUTE_CAPABILITY"}
_HINTS = ("direct-io", "disable-compilation-cache", "disable-timing-cache", "monitor-memory")


class _Features:
    """A lookup of what this TensorRT has.

    A hint that it lacks gets a warning. What else it lacks is listed, to be refused all at once.
    """

    def __init__(self, trt: TensorRT) -> None:
        self._trt = trt
        self.refused: list[str] = []

    def has(self, owner: Any, name: str, flag: str, is_hint: bool = False) -> bool:
        if hasattr(owner, name):
            return True
        if is_hint:
            self._trt.log.warn("no-effect", f"{flag} did nothing: {self._trt.title} lacks it.")
        else:
            self.refused.append(flag)
        return False

    def member(self, kind: str, name: str, flag: str, is_hint: bool = False) -> Any:
        """A member of one of TensorRT's enumerations, or None."""
        owner = getattr(self._trt.api, kind, None)
        return getattr(owner, name) if self.has(owner, name, flag, is_hint) else None


def configure(trt: TensorRT, builder: Any, config: Any, settings: RunSettings, weakly_typed: bool) -> None:
    """Put the options into a builder's `config`, and refuse those that this TensorRT lacks."""
    features = _Features(trt)
    options = settings.build
    dla_core = settings.context.dla_core
    with trt.checked("take the build options", InputError):
        _set_flags(trt, features, config, options)
        _set_effort(features, config, options)
        _set_targets(features, config, options)
        if dla_core is not None:
            _use_dla(trt, builder, config, dla_core)
            for name, size in options.dla_memory.items():
                pool = getattr(trt.api.MemoryPoolType, _DLA_POOLS[name])
                config.set_memory_pool_limit(pool, size)
            if weakly_typed and not options.allows("int8"):  # a DLA has no FP32
                config.set_flag(trt.api.BuilderFlag.FP16)
        elif options.dla_memory:
            trt.log.warn("no-effect", "--dla-memory did nothing, since there is no --dla-core.")
    if weakly_typed:
        for name in options.lower_precisions:
            if name != "best":
                features.member("BuilderFlag", name.upper(), f"--precision {name}")
    if features.refused:
        flags = ", ".join(features.refused)
        raise InputError(f"{trt.title} does not support {flags}.", f"Leave out {flags}.")


def _set_flags(trt: TensorRT, features: _Features, config: Any, options: BuildSettings) -> None:
    if not options.tf32:
        config.clear_flag(trt.api.BuilderFlag.TF32)
        if trt.compiles_at_load and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
            trt.log.warn(
                "no-effect",
                "--no-tf32 does nothing on TensorRT-RTX 1.6, which takes the flag but still "
                "computes FP32 matrix products and convolutions in TF32. For exact FP32, set "
                "NVIDIA_TF32_OVERRIDE=0 both where the engine is built and where it runs.",
            )

    def set_flag(name: str, flag: str, is_hint: bool = False) -> None:
        member = features.member("BuilderFlag", name, flag, is_hint)
        if member is not None:
            config.set_flag(member)

    if options.allow_weight_streaming:
        set_flag("WEIGHT_STREAMING", "--allow-weight-streaming")
    if options.version_compatible:
        set_flag("VERSION_COMPATIBLE", "--version-compatible")
    if options.sparsity:
        set_flag("SPARSE_WEIGHTS", "--sparsity", is_hint=True)
    for name in options.builder_flags:
        set_flag(name.upper().replace("-", "_"), f"--builder-flags {name}", is_hint=name in _HINTS)


def _set_effort(features: _Features, config: Any, options: BuildSettings) -> None:
    """Set how widely the builder searches for kernels, and with how much memory."""
    for size, name, flag in (
        (options.workspace_bytes, "WORKSPACE", "--workspace"),
        (options.shared_memory_bytes, "TACTIC_SHARED_MEMORY", "--shared-memory"),
    ):
        if size is not None:
            pool = features.member("MemoryPoolType", name, flag, is_hint=True)
            if pool is not None:
                config.set_memory_pool_limit(pool, size)
    for value, name, flag in (
        (options.opt_level, "builder_optimization_level", "--opt-level"),
        (options.max_aux_streams, "max_aux_streams", "--max-aux-streams"),
    ):
        if value is not None and features.has(config, name, flag, is_hint=True):
            setattr(config, name, value)
    if options.tiling_level is not None:
        name = ("NONE", "FAST", "MODERATE", "FULL")[options.tiling_level]
        level = features.member("TilingOptimizationLevel", name, "--tiling-level", is_hint=True)
        if level is not None:
            config.tiling_optimization_level = level
    for change in options.tactic_sources:  # such as +cublas
        flag = f"--tactic-sources {change}"
        source = features.member("TacticSource", change[1:].upper(), flag, is_hint=True)
        if source is not None:
            bit = 1 << int(source)
            sources = config.get_tactic_sources()
            config.set_tactic_sources(sources | bit if change[0] == "+" else sources & ~bit)


def _set_targets(features: _Features, config: Any, options: BuildSettings) -> None:
    """Set the GPUs that the engine is to run on."""
    if wanted := options.hardware_compatibility:
        flag = f"--hardware-compatibility {wanted}"
        level = features.member("HardwareCompatibilityLevel", _COMPATIBILITY[wanted], flag)
        if level is not None:
            config.hardware_compatibility_level = level
    targets = []
    for capability in options.compute_capabilities:
        name = "CURRENT" if capability == "current" else f"SM{capability.replace('.', '')}"
        flag = f"--compute-capabilities {capability}"
        targets.append(features.member("ComputeCapability", name, flag))
    if targets and None not in targets:
        config.num_compute_capabilities = len(targets)
        for index, target in enumerate(targets):
            config.set_compute_capability(target, index)


def _use_dla(trt: TensorRT, builder: Any, config: Any, core: int) -> None:
    cores = getattr(builder, "num_DLA_cores", 0)
    if core >= cores:
        raise InputError(f"There is no DLA core {core}: this device has {cores}.")
    config.default_device_type = trt.api.DeviceType.DLA
    config.DLA_core = core
    config.set_flag(trt.api.BuilderFlag.GPU_FALLBACK)


class TimingCache:
    """Classic TensorRT's cache of kernel timings, attached to a `config` to speed up its build."""

    def __init__(self, trt: TensorRT, config: Any, options: BuildSettings, key: Sequence[object]) -> None:
        self._config = config
        self._file: CacheFile | None = None
        self._cache: Any = None
        if trt.compiles_at_load:
            if options.timing_cache:
                trt.log.warn(
                    "no-effect",
                    "--timing-cache did nothing: TensorRT-RTX times no kernels as it builds. "
                    "Its counterpart is --runtime-cache.",
                )
        elif options.use_timing_cache:
            self._file = CacheFile("timing", options.timing_cache, key, trt.log.warn)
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

    def _merge(self, saved: bytes) -> bytes:
        """These timings, with those that another process has `saved` meanwhile."""
        other = self._config.create_timing_cache(saved)
        if other is not None:
            self._cache.combine(other, False)
        return bytes(self._cache.serialize())

    def save(self) -> None:
        if self._file and self._cache is not None:
            self._file.save(bytes(self._cache.serialize()), self._merge)
