"""Every way to run a model: the kinds of file that it takes, and what it can do."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .declaration import Capability


@dataclass(frozen=True, kw_only=True)
class Backend:
    """One way to run a model. A setting applies to it if it has the capability that that needs."""

    provider: str | None  # its name for --provider; TensorRT itself has none
    package: str  # its folder in worker/backends/
    accepts: tuple[str, ...]  # the kinds of model that it loads as they are
    builds: tuple[str, ...] = ()  # the kinds that it takes once they are built into an engine
    suffixes: Mapping[str, str] = field(default_factory=dict)  # the kind that each one stands for
    capabilities: frozenset[Capability] = frozenset()  # which settings it honours
    translates: frozenset[str] = frozenset()  # further settings, which it honours in its own way
    owns_memory: bool = True  # it manages its memory and graphs, so we cannot count or capture them
    titles: Mapping[str, str] = field(default_factory=dict)  # by value of `environment.runtime`
    safe_options: tuple[str, ...] = ()  # the provider options that a stored result may replay
    parts: tuple[str, ...] = ()  # what `doctor` has it examine, each in a process of its own

    @property
    def uses_gpu(self) -> bool:
        return "gpu" in self.capabilities

    def takes(self, kind: str) -> bool:
        return kind in self.accepts or kind in self.builds


TENSORRT_TITLES = {
    "tensorrt": "TensorRT",
    "rtx": "TensorRT-RTX",
    "lean": "TensorRT lean",
    "dispatch": "TensorRT dispatch",
}
TENSORRT = Backend(
    provider=None,
    package="tensorrt",
    accepts=("engine",),
    builds=("onnx",),
    capabilities=frozenset(("gpu", "streams", "engine", "builder")),
    owns_memory=False,
    titles=TENSORRT_TITLES,
    parts=tuple(TENSORRT_TITLES),
)

# For each provider of ONNX Runtime, the option that each setting becomes.
PROVIDER_OPTIONS: dict[str, dict[str, str]] = {
    "cpu": {},
    "cuda": {"build.tf32": "use_tf32"},
    "tensorrt": {
        "build.workspace_bytes": "trt_max_workspace_size",
        "build.opt_level": "trt_builder_optimization_level",
        "build.max_aux_streams": "trt_auxiliary_streams",
    },
    "tensorrt-rtx": {
        "build.workspace_bytes": "nv_max_workspace_size",
        "build.shared_memory_bytes": "nv_max_shared_mem_size",
        "runtime_cache": "nv_runtime_cache_path",
    },
}
_RANGES = ("build.min_shapes", "build.opt_shapes", "build.max_shapes")
_BUILT_FOR_THE_CPU = ("precision", "weights_only", "layer_precisions", "rewrites", "check")
_ONNX_RUNTIME_TITLES = {"onnxruntime": "ONNX Runtime"}


def _gpu_provider(name: str, *more_settings: str) -> Backend:
    """None of its options is safe to replay, since they name files and libraries."""
    return Backend(
        provider=name,
        package="onnxruntime",
        accepts=("onnx",),
        capabilities=frozenset(("gpu", "streams")),
        translates=frozenset((*PROVIDER_OPTIONS[name], *more_settings)),
        titles=_ONNX_RUNTIME_TITLES,
    )


def _pytorch(name: str, *capabilities: Capability) -> Backend:
    return Backend(
        provider=name,
        package="torch",
        accepts=("module",),
        capabilities=frozenset(capabilities),
        translates=frozenset(("build.precision", "build.tf32", *_RANGES)),
        titles={"torch": "PyTorch"},
    )


# With no --provider, a model goes to the first that takes its kind.
BACKENDS = (
    TENSORRT,
    Backend(
        provider="cpu",
        package="onnxruntime",
        accepts=("onnx",),
        translates=frozenset(f"build.{name}" for name in _BUILT_FOR_THE_CPU),
        titles=_ONNX_RUNTIME_TITLES,
        safe_options=("intra_op_num_threads", "inter_op_num_threads"),
        parts=("onnxruntime",),
    ),
    _gpu_provider("cuda"),
    _gpu_provider("tensorrt", *_RANGES, "build.precision"),
    _gpu_provider("tensorrt-rtx", *_RANGES, "opt_profile", "use_runtime_cache"),
    _pytorch("torch", "gpu", "streams"),
    _pytorch("torch-compile", "gpu", "streams"),
    _pytorch("torch-cpu"),
    _pytorch("torch-compile-cpu"),
)
BY_PROVIDER = {backend.provider: backend for backend in BACKENDS}


def providers() -> tuple[str, ...]:
    return tuple(backend.provider for backend in BACKENDS if backend.provider)


def is_on_cpu(provider: str | None) -> bool:
    """A stored result may name a provider that this release lacks."""
    return provider in BY_PROVIDER and not BY_PROVIDER[provider].uses_gpu


def title(runtime: str) -> str:
    for backend in BACKENDS:
        if runtime in backend.titles:
            return backend.titles[runtime]
    return runtime
