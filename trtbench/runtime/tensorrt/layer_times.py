"""An engine's layer pass: kernels traced as they really run or, failing that, the profiler."""

import contextlib
import functools

from trtbench.analysis.attribution import Traced, attribute
from trtbench.device.cupti import Operation, Tracer
from trtbench.device.gate import Gate
from trtbench.device.markers import under_nsight
from trtbench.errors import MachineError
from trtbench.files.layer_info import describe
from trtbench.runtime.lane import Lane
from trtbench.runtime.tensorrt.context import Context
from trtbench.runtime.tensorrt.engine import LoadedEngine
from trtbench.runtime.tensorrt.layer_kernels import label_operations
from trtbench.runtime.tensorrt.layer_profiler import profile_layers
from trtbench.spec.result import Layer, LayerProfile
from trtbench.spec.settings import RunSettings

_SETTLING = 3  # the first traced launches pay for setting the tracing up
_LEAST_ATTRIBUTED = 0.5


@functools.cache
def _tracer() -> Tracer:
    if under_nsight():
        raise MachineError("CUPTI is in use by Nsight.")
    return Tracer()


def start_tracer(settings: RunSettings) -> None:
    """CUPTI sets itself up on its first use. If it cannot, `time_layers` says why."""
    if settings.layer_method != "profiler":
        with contextlib.suppress(MachineError), _tracer().tracing():
            pass


def time_layers(
    engine: LoadedEngine, lane: Context, gate: Gate | None, settings: RunSettings, iterations: int
) -> tuple[list[Layer], LayerProfile]:
    warn = engine.trt.log.warn
    if settings.flush_l2:
        warn("no-effect", "--flush-l2 does not apply to layers, which are timed with a warm L2.")
    if settings.layer_method != "profiler":
        try:
            return _from_kernels(engine, lane, gate, iterations)
        except MachineError as error:
            if settings.layer_method == "cupti":
                raise
            warn(
                "layers-from-profiler",
                "Layer times are from TensorRT's profiler, which inflates them. "
                f"{error.message} {error.remedy or ''}".rstrip(),
            )
    return profile_layers(engine, lane, iterations)


def _from_kernels(
    engine: LoadedEngine, lane: Context, gate: Gate | None, iterations: int
) -> tuple[list[Layer], LayerProfile]:
    tracer = _tracer()
    with tracer.tracing():
        runs = [_trace_once(lane, gate, tracer) for _ in range(_SETTLING + iterations)][_SETTLING:]
        labels = label_operations(engine, lane, tracer)  # last, since it leaves a profiler on
    if not all(runs):
        raise MachineError("CUPTI saw no work on the GPU.")
    layers, profile = attribute(
        [
            [
                Traced(each.name, layer, each.start_ns, each.end_ns, each.stream)
                for each, layer in zip(run, labels.of(run), strict=True)
            ]
            for run in runs
        ]
    )
    charged = sum(layer.ms or 0 for layer in layers)
    if charged < _LEAST_ATTRIBUTED * (charged + (profile.unattributed_ms or 0)):
        raise MachineError("This TensorRT's kernels could not be matched to its layers.")
    return describe(layers, engine.layers(lane.api)), profile


def _trace_once(lane: Lane, gate: Gate | None, tracer: Tracer) -> list[Operation]:
    """Held, as the GPU time is, so that a gap between kernels is never a wait for the host."""
    with gate.watched() if gate else contextlib.nullcontext():
        if gate:
            gate.hold()
        lane.launch()
    lane.stream.synchronize()
    return tracer.collect()
