"""ONNX Runtime's execution providers, and trtbench's settings in each one's own words."""

import contextlib
import functools
import importlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from trtbench.errors import GpuMemoryError, InputError, MachineError, TrtbenchError
from trtbench.files.disk import utf8_path
from trtbench.spec.backends import PROVIDER_OPTIONS
from trtbench.spec.declaration import changed
from trtbench.spec.description import Range
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Warn
from trtbench.units import format_shape
from trtbench.worker import install_advice

from .input_names import escaped, with_escaped_inputs

RTX_PACKAGE = "onnxruntime_ep_nv_tensorrt_rtx"
NAMES = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "tensorrt-rtx": "NvTensorRTRTXExecutionProvider",
}

_CLASSIC_GRAPH = "trt_cuda_graph_enable"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_OUT_OF_MEMORY = re.compile(r"out of memory|failed to allocate memory", re.IGNORECASE)


def import_onnxruntime() -> Any:
    try:
        importlib.import_module("onnx")
        return importlib.import_module("onnxruntime")
    except ImportError as error:
        raise MachineError(
            f"--provider needs ONNX Runtime and onnx: {error}.",
            f"{install_advice.onnxruntime('cpu')} (the [onnxruntime] extra).",
        ) from None


@functools.cache
def plugin_devices() -> list[Any]:
    """The GPUs that the TensorRT-RTX provider offers. It is a library that must be registered."""
    ort = import_onnxruntime()
    try:
        package = importlib.import_module(RTX_PACKAGE)
    except ModuleNotFoundError:
        return []
    try:
        ort.register_execution_provider_library(package.get_ep_name(), package.get_library_path())
    except Exception as error:
        raise MachineError(
            f"The TensorRT-RTX provider is installed but does not load: {error}",
            install_advice.onnxruntime("tensorrt-rtx"),
        ) from None
    names = (package.get_ep_name(), NAMES["tensorrt-rtx"])
    return [device for device in ort.get_ep_devices() if device.ep_name in names]


def is_available(name: str) -> bool:
    if name == "tensorrt-rtx" and plugin_devices():
        return True
    return NAMES[name] in import_onnxruntime().get_available_providers()


class Provider:
    """The execution provider that the settings name, which makes sessions."""

    def __init__(self, settings: RunSettings, warn: Warn) -> None:
        assert settings.provider
        self.name = settings.provider
        self.settings = settings
        self.warn = warn
        self.ort = import_onnxruntime()
        self.title = f"ONNX Runtime's {self.name} provider"
        if not is_available(self.name):
            raise MachineError(f"{self.title} is not available.", install_advice.onnxruntime(self.name))
        self._load_libraries()
        self._input_names: dict[str, str] = {}

    def input_name(self, name: str) -> str:
        """What its sessions call this input of the model."""
        return self._input_names.get(name, name)

    def _load_libraries(self) -> None:
        """pip puts CUDA, cuDNN and TensorRT where the providers do not look for them."""
        if self.name in ("cuda", "tensorrt") and hasattr(self.ort, "preload_dlls"):
            self.ort.preload_dlls()
        if self.name == "tensorrt":
            with contextlib.suppress(Exception):  # it may be the system's, with no Python package
                importlib.import_module("tensorrt")

    @contextlib.contextmanager
    def checked(self, doing: str, kind: type[TrtbenchError] = MachineError, ran: bool = False) -> Iterator[None]:
        try:
            yield
        except (TrtbenchError, MemoryError):
            raise
        except Exception as error:  # its exceptions share no base class
            raise self.failure(doing, error, kind, ran) from None

    def failure(self, doing: str, error: Exception, kind: type[TrtbenchError], ran: bool = True) -> TrtbenchError:
        """An error in its own words. Only a model that `ran` can have failed on its inputs."""
        words = " ".join(str(error).split())[:600]
        if self.name != "cpu" and _OUT_OF_MEMORY.search(words):
            kind = GpuMemoryError
        failure = kind(f"{self.title} could not {doing}.\n  ONNX Runtime says: {words}")
        failure.unexplained = ran and kind is not GpuMemoryError
        return failure

    def options(self, stream: int, profiles: Sequence[Mapping[str, Range]]) -> dict[str, str]:
        """A session's options, of which the user's own win.

        `profiles` has the ranges of the dynamic inputs.
        """
        settings = self.settings
        given = changed(settings)
        keys = PROVIDER_OPTIONS[self.name]
        options = {key: given[path] for path, key in keys.items() if path in given}
        if self.name != "cpu":
            graph = _CLASSIC_GRAPH if self.name == "tensorrt" else "enable_cuda_graph"
            options |= {"device_id": settings.device, graph: settings.wants_graph}
            options["user_compute_stream"] = stream
            if self.name != "tensorrt":  # which refuses this key, and goes by the stream alone
                options["has_user_compute_stream"] = 1
        if self.name.startswith("tensorrt") and profiles[0]:
            prefix = "nv" if self.name == "tensorrt-rtx" else "trt"
            for bound in ("min", "opt", "max"):
                options[f"{prefix}_profile_{bound}_shapes"] = _profile_text(profiles, bound)
            if len(profiles) > 1 and self.name == "tensorrt-rtx":
                options["nv_multi_profile_enable"] = 1
        # For the CPU, the build has put the types into the model.
        for precision in settings.build.lower_precisions if self.name != "cpu" else ():
            if precision not in ("fp16", "bf16", "int8"):
                raise InputError(f"--provider tensorrt cannot honour --precision {precision}.")
            options[f"trt_{precision}_enable"] = True
        texts = {key: self._spelt(value) for key, value in options.items()}
        if self.name == "cpu":  # its threads spin after a run, and would slow the next worker
            texts["session.force_spinning_stop"] = "1"
        texts |= settings.provider_options
        return {key: utf8_path(text) for key, text in texts.items()}

    def _spelt(self, value: object) -> str:
        """The classic TensorRT provider reads True and False, and the others read 1 and 0."""
        if isinstance(value, bool) and self.name != "tensorrt":
            return str(int(value))
        return str(value)

    def run_options(self, bound: bool) -> Any:
        """For a run on our own stream and buffers if it is `bound`, and else on NumPy's arrays."""
        options = self.ort.RunOptions()
        if bound:
            options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        else:  # no graph may be captured round buffers that are not ours
            options.add_run_config_entry("gpu_graph_id", "-1")
            options.add_run_config_entry("cuda_graph_annotation_id", "-1")
        return options

    def captures_any_run(self, options: Mapping[str, str]) -> bool:
        """Whether it ignores the graph's ID in `run_options`, as the classic TensorRT one does.

        It captures its one graph round the buffers of the first run, and replays that whatever is
        bound later. So a session with these options must never run on NumPy's arrays.
        """
        return options.get(_CLASSIC_GRAPH, "").lower() in ("true", "1")

    def for_host_runs(self, options: dict[str, str]) -> dict[str, str]:
        """The options of a session that may run on NumPy's arrays."""
        if self.captures_any_run(options):
            return options | {_CLASSIC_GRAPH: "False"}
        return options

    def session(self, model: Path, options: dict[str, str], profile_to: str | None = None) -> Any:
        ort = self.ort
        config = ort.SessionOptions()
        levels = ("verbose", "info", "warning", "error")
        config.log_severity_level = levels.index(self.settings.log_level or "error")
        config.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        # It would keep a plan of its memory for each shape, of which every step has a new one.
        config.enable_mem_pattern = not self.settings.generates
        if profile_to:
            config.enable_profiling, config.profile_file_prefix = True, utf8_path(profile_to)
        with self.checked(f"load {model}", InputError):
            providers = self._choose(config, options)
            source = self._source(model, config)
            session = ort.InferenceSession(source, config, providers, enable_fallback=False)
        session.disable_fallback()
        if self.name != "cpu" and session.get_providers() == [NAMES["cpu"]]:
            raise MachineError(
                f"{self.title} did not start, and ONNX Runtime would have used the CPU.",
                "It may lack a CUDA, cuDNN or TensorRT library. --log-level warning says which.",
            )
        return session

    def _source(self, model: Path, config: Any) -> str | bytes:
        """The model's path, or a copy whose inputs have the names that its profile gives them."""
        if self.name.startswith("tensorrt"):
            copy, self._input_names = with_escaped_inputs(model)
            if copy:
                config.add_session_config_entry(_WEIGHTS_FOLDER, utf8_path(model.parent))
                return copy
        return utf8_path(model)

    def _choose(self, config: Any, options: dict[str, str]) -> list[Any] | None:
        if self.name == "cpu":
            _configure_cpu(config, options)
            return [NAMES["cpu"]]
        if self.name == "tensorrt-rtx" and (devices := plugin_devices()):
            device = devices[min(self.settings.device, len(devices) - 1)]
            config.add_provider_for_devices([device], options)
            return None
        providers = [(NAMES[self.name], options)]
        if self.name == "tensorrt":  # nodes that TensorRT declines stay on the GPU
            shared = ("device_id", "user_compute_stream")
            providers.append((NAMES["cuda"], {key: options[key] for key in shared}))
        return providers


def _profile_text(profiles: Sequence[Mapping[str, Range]], bound: str) -> str:
    """The min, opt or max shapes of every profile, as the TensorRT providers read them."""
    items = []
    for profile in profiles:
        for name, allowed in profile.items():
            items.append(f"{escaped(name)}:{format_shape(getattr(allowed, bound))}")
    return ",".join(items)


def _configure_cpu(config: Any, options: Mapping[str, str]) -> None:
    """The CPU provider has no options of its own: what tunes it belongs to the session."""
    for key, value in options.items():
        if key in ("intra_op_num_threads", "inter_op_num_threads"):
            setattr(config, key, int(value))
        elif "." in key:
            config.add_session_config_entry(key, value)
        else:
            raise InputError(
                f"The cpu provider has no option '{key}'.",
                "It takes intra_op_num_threads, inter_op_num_threads and session.* entries.",
            )
