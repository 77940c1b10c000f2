"""One session of ONNX Runtime, and all that is asked of it on NumPy's arrays."""

import contextlib
import functools
import json
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trtbench.errors import InputError
from trtbench.files.dtypes import Arrays
from trtbench.files.scratch import scratch_folder
from trtbench.spec.result import Layer, LayerProfile
from trtbench.units import plural
from trtbench.worker.runtime.interface import LayerTimes
from trtbench.worker.runtime.worker_context import WorkerContext

from .providers import NAMES, Provider

_PRECISIONS = {"float": "fp32", "float16": "fp16", "double": "fp64"}


class Session:
    """A model with one set of a provider's options, which name this many `profiles`.

    `first` is the model's first session, unless this is.
    """

    def __init__(
        self,
        provider: Provider,
        path: Path,
        worker: WorkerContext,
        options: dict[str, str],
        profiles: int,
        first: "Session | None",
    ) -> None:
        self.provider = provider
        self.is_first = first is None
        self.cold_start_ms: dict[str, float] = {}
        self._path = path
        self._worker = worker
        self._options = options
        self._profiles = profiles
        # What sessions with no graph have given, by the inputs' shapes.
        self._tried: dict[object, Arrays] = first._tried if first else {}

    @functools.cached_property
    def api(self) -> Any:
        """ONNX Runtime's object, which is made when first used."""
        return self._create(self._options)

    def _create(self, options: dict[str, str]) -> Any:
        with self._cold_start("session"):
            return self.provider.session(self._path, options)

    @contextlib.contextmanager
    def _cold_start(self, step: str) -> Iterator[None]:
        """Time a step, if this is the first time that it is taken."""
        start = time.perf_counter()
        yield
        self.cold_start_ms.setdefault(step, (time.perf_counter() - start) * 1e3)
        if self._worker.uses_gpu:  # a provider may leave another context current
            self._worker.gpu.use()

    def run_options(self, bound: bool) -> Any:
        options = self.provider.run_options(bound)
        if self._profiles > 1:
            options.add_run_config_entry("nv_profile_index", "0")
        return options

    def run_once(self, inputs: Arrays) -> Arrays:
        """One inference from and to NumPy's arrays."""
        if not self.provider.captures_any_run(self._options):
            return self._run(self.api, inputs)
        shapes = tuple(array.shape for array in inputs.values())
        if shapes not in self._tried:  # a session with no graph runs it, and is then dropped
            options = self.provider.for_host_runs(self._options)
            self._tried[shapes] = self._run(self._create(options), inputs)
        return self._tried[shapes]

    def _run(self, api: Any, inputs: Arrays) -> Arrays:
        names = [output.name for output in api.get_outputs()]
        renamed = {self.provider.input_name(name): array for name, array in inputs.items()}
        with self._cold_start("first_inference"), self.provider.checked(f"run {self._path}", InputError, ran=True):
            arrays = api.run(names, renamed, self.run_options(bound=False))
        outputs = dict(zip(names, arrays, strict=True))
        for name, value in outputs.items():
            if not hasattr(value, "dtype") or value.dtype.kind not in "biuf":
                raise InputError(f"The output '{name}' is not a tensor of numbers.")
        return outputs

    def _profiled_nodes(self, inputs: Arrays, runs: int) -> list[Any]:
        """The profiler's record of every node in every run, from a session of its own."""
        options = self.provider.for_host_runs(self._options)
        with scratch_folder() as folder:
            api = self.provider.session(self._path, options, str(Path(folder, "profile")))
            for _ in range(runs):
                self._run(api, inputs)
            events = json.loads(Path(api.end_profiling()).read_bytes(), strict=False)
        nodes = [event for event in events if event.get("cat") == "Node"]
        return [event for event in nodes if event["name"].endswith("_kernel_time")]

    def layers(self, inputs: Arrays, runs: int) -> LayerTimes:
        by_node: defaultdict[str, list[Any]] = defaultdict(list)
        for event in self._profiled_nodes(inputs, runs):
            by_node[event["name"].removesuffix("_kernel_time")].append(event)
        layers = []
        for name, events in by_node.items():
            details = events[0]["args"]
            typical_us = statistics.median(event["dur"] for event in events)
            layers.append(
                Layer(
                    name=name,
                    # A node in a loop has a record for each trip.
                    ms=round(typical_us * len(events) / runs / 1e3, 7),
                    type=details.get("op_name"),
                    precision=_precision(details.get("input_type_shape")),
                    reformat=details.get("op_name", "").startswith(("Reorder", "Memcpy")),
                )
            )
        return layers, LayerProfile(method="onnxruntime", iterations=runs)

    def _assignments(self, inputs: Arrays) -> list[tuple[str, str]]:
        """Each node's provider and operator. Before 1.24 only the profiler tells."""
        assignments = []
        if hasattr(self.api, "get_provider_graph_assignment_info"):
            for part in self.api.get_provider_graph_assignment_info():
                assignments += [(part.ep_name, node.op_type) for node in part.get_nodes()]
        else:
            for event in self._profiled_nodes(inputs, 1):
                assignments.append((event["args"]["provider"], event["args"]["op_name"]))
        return assignments

    def report_fallback(self, inputs: Arrays) -> None:
        """Say which nodes a GPU's provider has left to the CPU, and refuse if that is all."""
        nodes = self._assignments(inputs)
        on_cpu = Counter(operator for provider, operator in nodes if provider == NAMES["cpu"])
        if not on_cpu:
            return
        listed = ", ".join(f"{operator} x{count}" for operator, count in on_cpu.most_common(8))
        if on_cpu.total() == len(nodes):
            raise InputError(
                f"{self.provider.title} takes none of the model's nodes ({listed}).",
                "--provider cpu times it on the CPU.",
            )
        self.provider.warn(
            "cpu-fallback",
            f"{plural(on_cpu.total(), 'node')} of {len(nodes):,} fell back to the CPU: {listed}. "
            "Data that crosses to the CPU makes the GPU wait. Replace those operators if you can.",
        )


def _precision(input_types: Any) -> str | None:
    """That of a node's first input. The profiler gives each input as {type: shape}."""
    kind = next(iter(input_types[0]), None) if input_types else None
    return _PRECISIONS.get(kind or "", kind)
