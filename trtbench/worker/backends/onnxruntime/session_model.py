"""What running an ONNX model has in common on every provider: inputs, description and layers."""

import dataclasses
import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.files.scratch import scratch_folder
from trtbench.models.batches import batch_of
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.onnx.control_inputs import steering_inputs
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.spec.description import Tensor
from trtbench.spec.result import Environment, Layer, LayerProfile, Method, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, by_name
from trtbench.worker.backends.onnxruntime.providers import Provider
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.build_profiles import plan_profiles
from trtbench.worker.runtime.feed import Feed, note_generated, warn_of_random_work
from trtbench.worker.runtime.layout import Layout
from trtbench.worker.runtime.model import Model

# The element types that NumPy and ONNX Runtime both have.
_DTYPES = ("fp32", "uint8", "int8", "int16", "int32", "int64", "bool", "fp16", "fp64")


class SessionModel(Model):
    def __init__(self, provider: Provider, path: Path) -> None:
        self._provider, self._path = provider, path
        self.settings = settings = provider.settings
        with provider.checked(f"read {path}", InputError):
            graph = read_graph(path)
        tensors = tensors_of(path, settings)
        inputs = [tensor for tensor in tensors if tensor.mode == "input"]
        planned = plan_profiles(tensors, settings, provider.warn)
        inputs = [dataclasses.replace(t, profiles=[p[t.name] for p in planned]) for t in inputs]
        feed = Feed(inputs, settings)
        wanted = None if settings.opt_profile == "all" else settings.opt_profile
        self._profile, shapes = profiles.choose(
            inputs, len(planned), feed.given_shapes(), settings, wanted
        )
        # The chosen one goes first: the TensorRT-RTX provider runs no other, whatever it is told.
        planned.insert(0, planned.pop(self._profile))
        self._ranges = [{t.name: each[t.name] for t in inputs if -1 in t.shape} for each in planned]
        self._shapes, self._batch = shapes, settings.batch or batch_of(inputs, shapes)
        self._tensors, self._feed = inputs, feed
        self._inputs = self._values(shapes)
        steering = steering_inputs(graph)
        note_generated(sorted(feed.generated, key=lambda name: name not in steering), provider.warn)
        warn_of_random_work([name for name in feed.generated if name in steering], provider.warn)
        self._output_shapes: dict[str, list[int]] = {}
        self._cold_start_ms: dict[str, float] = {}

    @property
    def batching(self) -> profiles.Batching:
        """A provider replays the one graph that it has captured, so then every batch is padded."""
        varies = self.settings.load.is_open and not self.settings.wants_graph
        return profiles.Batching.of(self._tensors, self._profile, self._shapes, varies)

    def _values(self, shapes: Shapes) -> dict[str, Array]:
        return {
            t.name: np.array(shapes[t.name], dtypes.numpy_dtype(t.dtype)).reshape(t.shape)
            if t.is_shape_tensor
            else self._feed.array(Layout(t.dtype, shapes[t.name]), t.name)
            for t in self._tensors
        }

    def _run_on_host(self, session: Any, options: Any = None) -> dict[str, Array]:
        outputs = run_on_host(self._provider, self._path, session, self._inputs, options)
        self._output_shapes = {name: list(array.shape) for name, array in outputs.items()}
        return outputs

    def describe(self) -> Run:
        provider = self._provider
        return Run(
            name="",
            environment=Environment(
                runtime="onnxruntime", runtime_version=provider.ort.__version__
            ),
            method=Method(provider=provider.name),
            shapes={name: list(shape) for name, shape in self._shapes.items()},
            output_shapes=self._output_shapes,
            batch=self._batch,
            cold_start_ms={step: round(ms, 3) for step, ms in self._cold_start_ms.items()},
        )

    def _profiled_nodes(self, options: dict[str, str], runs: int, how: Any = None) -> list[Any]:
        return profiled_nodes(
            self._provider, self._path, options, runs, lambda own: self._run_on_host(own, how)
        )


def run_on_host(
    provider: Provider, path: Path, session: Any, inputs: dict[str, Array], how: Any
) -> dict[str, Array]:
    """One inference from and to NumPy's arrays."""
    names = [output.name for output in session.get_outputs()]
    inputs = {provider.input_name(name): array for name, array in inputs.items()}
    with provider.checked(f"run {path}", InputError, ran=True):
        outputs = dict(zip(names, session.run(names, inputs, how), strict=True))
    for name, value in outputs.items():
        if not hasattr(value, "dtype") or value.dtype.kind not in "biuf":
            raise InputError(f"The output '{name}' is not a tensor of numbers.")
    return outputs


def profiled_nodes(
    provider: Provider, path: Path, options: dict[str, str], runs: int, run: Callable[[Any], object]
) -> list[Any]:
    """The profiler's record of every node in every run, from a session of its own."""
    with scratch_folder() as folder:
        session = provider.session(
            path, provider.for_host_runs(options), str(Path(folder, "profile"))
        )
        for _ in range(runs):
            run(session)
        events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
    return [e for e in events if e.get("cat") == "Node" and e["name"].endswith("_kernel_time")]


def layers_of(events: Sequence[Any], runs: int) -> tuple[list[Layer], LayerProfile]:
    by_node: defaultdict[str, list[Any]] = defaultdict(list)
    for event in events:
        by_node[event["name"].removesuffix("_kernel_time")].append(event)
    layers = [
        Layer(
            name=name,
            # A node in a loop has a record for each trip.
            ms=round(statistics.median(e["dur"] for e in seen) * len(seen) / runs / 1e3, 7),
            type=seen[0]["args"].get("op_name"),
            precision=_precision(seen[0]["args"].get("input_type_shape")),
            reformat=seen[0]["args"].get("op_name", "").startswith(("Reorder", "Memcpy")),
        )
        for name, seen in by_node.items()
    ]
    return layers, LayerProfile(method="onnxruntime", iterations=runs)


def _precision(inputs: Any) -> str | None:
    kind = next(iter(inputs[0]), None) if inputs else None
    return {"float": "fp32", "float16": "fp16", "double": "fp64"}.get(kind or "", kind)


def dtype_of(array: Array) -> str:
    for name in _DTYPES:
        if dtypes.numpy_dtype(name) == array.dtype:
            return name
    raise InputError(f"--provider does not support tensors of type {array.dtype}.")


def tensors_of(path: Path, settings: RunSettings) -> list[Tensor]:
    """ONNX marks no shape tensors. They are the integer vectors to which --shapes gives values."""
    tensors = onnx_tensors(path)
    inputs = [tensor for tensor in tensors if tensor.mode == "input"]
    for tensor in (tensor for tensor in inputs if tensor.dtype not in _DTYPES):
        raise InputError(
            f"--provider does not support the input '{tensor.name}', of type {tensor.dtype}."
        )
    given = by_name(settings.sized_shapes(), [tensor.name for tensor in inputs])
    marked = [
        dataclasses.replace(tensor, is_shape_tensor=True)
        if tensor.dtype in ("int32", "int64")
        and (values := given.get(tensor.name, tensor.shape)) != tensor.shape
        and tensor.shape in ((len(values),), ())
        else tensor
        for tensor in inputs
    ] + [tensor for tensor in tensors if tensor.mode == "output"]
    return with_onnx_batch_axes(path, marked, settings)


def read_graph(path: Path) -> Any:
    import onnx

    return onnx.load(str(path), format="protobuf", load_external_data=False).graph
