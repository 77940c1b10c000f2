"""The builder's options that do not depend on the network."""

import os
from typing import Any

from trtbench.errors import InputError
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.settings import RunSettings
from trtbench.worker.backends.tensorrt.flavour import TensorRT

_DLA_POOLS = {"sram": "DLA_MANAGED_SRAM", "local": "DLA_LOCAL_DRAM", "global": "DLA_GLOBAL_DRAM"}
_COMPATIBILITY = {"ampere+": "AMPERE_PLUS", "same-compute-capability": "SAME_COMPUTE_CAPABILITY"}
_HINTS = ("direct-io", "disable-compilation-cache", "disable-timing-cache", "monitor-memory")


class _Features:
    """A hint that this TensorRT lacks gets a warning. What else it lacks is refused all at once."""

    def __init__(self, trt: TensorRT) -> None:
        self._trt = trt
        self.refused: list[str] = []

    def has(self, owner: Any, name: str, flag: str, is_hint: bool = False) -> bool:
        if found := hasattr(owner, name):
            return found
        if is_hint:
            self._trt.log.warn("no-effect", f"{flag} did nothing: {self._trt.title} lacks it.")
        else:
            self.refused.append(flag)
        return False

    def member(self, kind: str, name: str, flag: str, is_hint: bool = False) -> Any:
        """Of one of TensorRT's enumerations, or None."""
        owner = getattr(self._trt.api, kind, None)
        return getattr(owner, name) if self.has(owner, name, flag, is_hint) else None


def configure(
    trt: TensorRT, builder: Any, config: Any, settings: RunSettings, weakly_typed: bool
) -> None:
    features, options = _Features(trt), settings.build
    with trt.checked("take the build options", InputError):
        _set_flags(trt, features, config, options)
        _set_effort(features, config, options)
        _set_targets(features, config, options)
        if (core := settings.context.dla_core) is not None:
            _use_dla(trt, builder, config, core)
            for pool, size in options.dla_memory.items():
                config.set_memory_pool_limit(
                    getattr(trt.api.MemoryPoolType, _DLA_POOLS[pool]), size
                )
            if weakly_typed and not options.allows("int8"):  # a DLA has no FP32
                config.set_flag(trt.api.BuilderFlag.FP16)
        elif options.dla_memory:
            trt.log.warn("no-effect", "--dla-memory did nothing, since there is no --dla-core.")
    for name in options.precision if weakly_typed else ():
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
    for wanted, name, flag, is_hint in (
        (options.allow_weight_streaming, "WEIGHT_STREAMING", "--allow-weight-streaming", False),
        (options.version_compatible, "VERSION_COMPATIBLE", "--version-compatible", False),
        (options.sparsity, "SPARSE_WEIGHTS", "--sparsity", True),
        *(
            (True, name.upper().replace("-", "_"), f"--builder-flags {name}", name in _HINTS)
            for name in options.builder_flags
        ),
    ):
        if wanted and (found := features.member("BuilderFlag", name, flag, is_hint)) is not None:
            config.set_flag(found)


def _set_effort(features: _Features, config: Any, options: BuildSettings) -> None:
    for size, name, flag in (
        (options.workspace_bytes, "WORKSPACE", "--workspace"),
        (options.shared_memory_bytes, "TACTIC_SHARED_MEMORY", "--shared-memory"),
    ):
        if (
            size is not None
            and (pool := features.member("MemoryPoolType", name, flag, True)) is not None
        ):
            config.set_memory_pool_limit(pool, size)
    for value, name, flag in (
        (options.opt_level, "builder_optimization_level", "--opt-level"),
        (options.max_aux_streams, "max_aux_streams", "--max-aux-streams"),
    ):
        if value is not None and features.has(config, name, flag, is_hint=True):
            setattr(config, name, value)
    if options.tiling_level is not None:
        name = ("NONE", "FAST", "MODERATE", "FULL")[options.tiling_level]
        if (
            level := features.member("TilingOptimizationLevel", name, "--tiling-level", True)
        ) is not None:
            config.tiling_optimization_level = level
    for each in options.tactic_sources:
        source = features.member("TacticSource", each[1:].upper(), f"--tactic-sources {each}", True)
        if source is not None:
            bit, now = 1 << int(source), config.get_tactic_sources()
            config.set_tactic_sources(now | bit if each[0] == "+" else now & ~bit)


def _set_targets(features: _Features, config: Any, options: BuildSettings) -> None:
    if wanted := options.hardware_compatibility:
        flag = f"--hardware-compatibility {wanted}"
        level = features.member("HardwareCompatibilityLevel", _COMPATIBILITY[wanted], flag)
        if level is not None:
            config.hardware_compatibility_level = level
    targets = [
        features.member(
            "ComputeCapability",
            "CURRENT" if each == "current" else f"SM{each.replace('.', '')}",
            f"--compute-capabilities {each}",
        )
        for each in options.compute_capabilities
    ]
    if targets and None not in targets:
        config.num_compute_capabilities = len(targets)
        for index, target in enumerate(targets):
            config.set_compute_capability(target, index)


def _use_dla(trt: TensorRT, builder: Any, config: Any, core: int) -> None:
    if core >= (cores := getattr(builder, "num_DLA_cores", 0)):
        raise InputError(f"There is no DLA core {core}: this device has {cores}.")
    config.default_device_type = trt.api.DeviceType.DLA
    config.DLA_core = core
    config.set_flag(trt.api.BuilderFlag.GPU_FALLBACK)
