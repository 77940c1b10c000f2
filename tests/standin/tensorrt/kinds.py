"""TensorRT's enumerations, and the classes that its users subclass."""

import enum as _enum

from world import SETTINGS as _SETTINGS

_RELEASE = tuple(map(int, _SETTINGS.tensorrt.split(".")[:2]))
_MAJOR = _RELEASE[0]


def _kind(names, since_10="", before_11=""):
    """An enumeration with the members that this release has."""
    if _MAJOR >= 10:
        names += f" {since_10}"
    if _MAJOR < 11:
        names += f" {before_11}"
    return _enum.IntEnum("_", names, start=0)


DataType = _kind("FLOAT HALF INT8 INT32 BOOL UINT8", "INT64")
_INT64 = _enum.IntEnum("_", {"INT64": 6}).INT64  # 8.6 makes INT32 of it, which is not imitated
TensorIOMode = _kind("NONE INPUT OUTPUT")
TensorLocation = _kind("DEVICE HOST")
ExecutionContextAllocationStrategy = _kind("STATIC ON_PROFILE_CHANGE USER_MANAGED")
ProfilingVerbosity = _kind("LAYER_NAMES_ONLY NONE DETAILED")
LayerInformationFormat = _kind("ONELINE JSON")
MemoryPoolType = _kind("WORKSPACE DLA_MANAGED_SRAM DLA_LOCAL_DRAM DLA_GLOBAL_DRAM", "TACTIC_SHARED_MEMORY")
TensorFormat = _kind("LINEAR CHW2 HWC8 CHW4 CHW16 CHW32")
TacticSource = _kind("EDGE_MASK_CONVOLUTIONS JIT_CONVOLUTIONS", "", "CUBLAS CUBLAS_LT CUDNN")
TilingOptimizationLevel = _kind("NONE FAST MODERATE FULL")
HardwareCompatibilityLevel = _kind("NONE AMPERE_PLUS")
OnnxParserFlag = _kind("NATIVE_INSTANCENORM")
_SPANNING = "DIST_COLLECTIVE ATTENTION_INPUT" if _RELEASE >= (10, 16) else ""
LayerType = _kind(f"IDENTITY QUANTIZE DEQUANTIZE {_SPANNING}")
_MULTIDEVICE = "MULTIDEVICE_RUNTIME_10_16" if _RELEASE == (10, 16) else ""
PreviewFeature = _kind(_MULTIDEVICE, before_11="PROFILE_SHARING_0806")
DeviceType = _kind("GPU DLA")
NetworkDefinitionCreationFlag = _kind("STRONGLY_TYPED" if _MAJOR >= 10 else "EXPLICIT_BATCH")
_BF16 = "BF16" if _MAJOR == 10 else ""
BuilderFlag = _kind(
    "TF32 VERSION_COMPATIBLE EXCLUDE_LEAN_RUNTIME SPARSE_WEIGHTS REFIT DIRECT_IO GPU_FALLBACK DISABLE_TIMING_CACHE",
    "WEIGHT_STREAMING STRIP_PLAN",
    f"FP16 INT8 OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS {_BF16}",
)


class ILogger:
    def log(self, severity, message):
        raise NotImplementedError


class IGpuAllocator:
    pass


class IOutputAllocator:
    pass


class IProfiler:
    pass


class IDebugListener:
    pass
