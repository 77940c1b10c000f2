"""The self-test's checks of how an engine is run and measured."""

from collections.abc import Callable

from trtbench.errors import TrtbenchError
from trtbench.models.onnx import self_test_models
from trtbench.spec.result import Run
from trtbench.units import format_bytes, format_ms, plural

from .bench import Absent, Bench, Wrong, require

_LARGE = 256  # a batch at which the kernels outweigh their launches


def _warnings_text(run: Run, *codes: str) -> str:
    return " ".join(warning.message for warning in run.warnings if warning.code in codes)


class RunChecks:
    """Each tries one feature of `run` on a tiny model."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._run = bench.run
        self._plain: Run | None = None  # a run that several checks look at

    def all(self) -> dict[str, Callable[[], str]]:
        return {
            "outputs": self._outputs,
            "held stream": self._held_stream,
            "memory": self._memory,
            "sensors": self._sensors,
            "graph": self._graph,
            "profiles": self._profiles,
            "streams": self._streams,
            "several processes": self._processes,
            "layers by CUPTI": self._cupti,
            "layers by profiler": self._profiler,
            "shape tensor": self._shape_tensor,
            "data-dependent output": self._data_dependent,
            "FP16": self._fp16,
        }

    def _plain_run(self) -> Run:
        self._plain = self._plain or self._run("outputs", self_test_models.layers(_LARGE))
        return self._plain

    def _outputs(self) -> str:
        return f"within {self._plain_run().output_checks[0].max_abs_error:.1g} of NumPy's"

    def _held_stream(self) -> str:
        run = self._plain_run()
        held = run.median("gpu_ms")
        if held is None:
            raise Wrong(_warnings_text(run, "stream-not-held", "instrument-failed"))
        latency = run.median("latency_ms") or 0
        seen = f"GPU time {format_ms(held)}, latency {format_ms(latency)}"
        require(0 < held < 1.05 * latency, f"The GPU time should lie within the latency: {seen}.")
        return seen

    def _memory(self) -> str:
        run = self._plain_run()
        memory = run.memory_bytes
        weights = sum(array.nbytes for array in self_test_models.WEIGHTS.values())
        require("weights" in memory, _warnings_text(run, "instrument-failed"))
        counted = memory["weights"]
        seen = f"weights {format_bytes(counted)} for {format_bytes(weights)} in the model"
        # An engine may hold a copy of its weights for each profile.
        require(weights <= counted <= 2.5 * weights, f"The count is off: {seen}.")
        io_bytes = 2 * _LARGE * self_test_models.WIDTH * 4  # an input and an output, in FP32
        require(memory["io"] == io_bytes, f"I/O is {memory['io']:,} bytes.")
        total = memory.get("total")
        if total:
            require(total > (run.engine_memory_bytes or 0), "The parts exceed the total.")
            seen += f", total {format_bytes(total)}"
        return seen

    def _sensors(self) -> str:
        run = self._plain_run()
        readings = run.processes[0].readings
        seen = []
        for key, unit, least, most in (
            ("sm_clock_mhz", "MHz", 50, 5000),
            ("power_w", "W", 0.5, 2000),
            ("temperature_c", "°C", -40, 125),
        ):
            value = getattr(readings[-1], key) if readings else None
            if value is not None:
                require(least <= value <= most, f"A sensor reads {value} {unit}.")
                seen.append(f"{value:.0f} {unit}")
        if not seen:
            raise Absent(_warnings_text(run, "instrument-failed") or "None can be read.")
        return ", ".join(seen)

    def _graph(self) -> str:
        run = self._run("graph", self_test_models.layers(4), require_graph=True)
        assert run.graph
        require(run.graph.nodes and run.graph.launches, "The graph is empty, or never ran.")
        return f"{plural(run.graph.nodes, 'node')}, and the outputs are right"

    def _profiles(self) -> str:
        runs = self._run("profiles", self_test_models.layers(3)), self._plain_run()
        chosen = [run.method.opt_profile for run in runs]
        require(chosen == [0, 1], f"Batches 3 and {_LARGE} took the profiles {chosen}.")
        return "each of two gives the right outputs"

    def _streams(self) -> str:
        run = self._run("streams", self_test_models.static(), streams=2)
        require(len(run.stream_latency_ms) == 2, "Only one stream was timed.")
        return "two ran at once, and the outputs are right"

    def _processes(self) -> str:
        run = self._run("processes", self_test_models.layers(_LARGE), rounds=2)
        metric = run.main_metric or ""
        low, high = sorted(process.metrics[metric].median or 0 for process in run.processes)
        seen = f"{format_ms(low)} and {format_ms(high)}"
        require(high < 3 * low, f"Two processes of one engine took {seen}.")
        return seen

    def _layers(self, method: str) -> tuple[float, float]:
        """The layers' sum, and the time of the whole."""
        run = self._run(f"layers by {method}", self_test_models.layers(_LARGE), layer_method=method)
        require(len(run.layers) >= 1, "No layer was timed.")
        layers_ms = sum(layer.ms or 0 for layer in run.layers)
        return layers_ms, run.median(run.main_metric or "") or 0

    def _cupti(self) -> str:
        if "cupti" not in self._bench.installed:
            raise Absent("CUPTI is not installed.")
        layers, whole = self._layers("cupti")
        seen = f"they add up to {format_ms(layers)} of {format_ms(whole)}"
        require(0.4 * whole < layers < 1.5 * whole, f"The layers are off: {seen}.")
        return seen

    def _profiler(self) -> str:
        layers, whole = self._layers("profiler")
        seen = f"they add up to {format_ms(layers)} for {format_ms(whole)}"
        require(layers > 0.4 * whole, f"The layers are off: {seen}.")
        return seen

    def _shape_tensor(self) -> str:
        self._run("shape tensor", self_test_models.shape_tensor())
        return "its value sets the output's shape"

    def _data_dependent(self) -> str:
        example = self_test_models.data_dependent()
        try:
            self._bench.engine(example)
        except TrtbenchError:
            if self._bench.runtime == "rtx":
                raise Absent("TensorRT-RTX does not build NonZero.") from None
        self._run("data-dependent output", example)
        return "its shape and values are right"

    def _fp16(self) -> str:
        try:
            run = self._run("FP16", self_test_models.layers(4, fp16=True))
        except TrtbenchError:
            if "onnxruntime" not in self._bench.installed:
                raise Absent("Converting a model needs ONNX Runtime.") from None
            raise
        return f"within {run.output_checks[0].max_abs_error:.1g} of NumPy's"
