"""An engine's layer pass: kernels traced as they really run or, failing that, the profiler."""

import contextlib
import itertools
import typing

from trtbench.errors import MachineError
from trtbench.layers.attribution import Traced, attribute
from trtbench.models.engine.layer_info import describe
from trtbench.spec.result import Layer, LayerProfile
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import LayerStep
from trtbench.worker.backends.tensorrt.context import Context
from trtbench.worker.backends.tensorrt.engine import LoadedEngine
from trtbench.worker.backends.tensorrt.layer_kernels import label_operations
from trtbench.worker.backends.tensorrt.layer_profiler import profile_layers
from trtbench.worker.cuda.cupti import Tracer
from trtbench.worker.cuda.driver import DeviceBuffer
from trtbench.worker.cuda.markers import under_nsight
from trtbench.worker.cuda.stream_hold import StreamHold
from trtbench.worker.runtime.instruments import Instruments

_SETTLING = 3  # the first traced launches pay for setting the tracing up
_LEAST_ATTRIBUTED = 0.5
_DIVIDER_BYTES = 1021  # a memset of this odd size goes before each traced inference


class LayerPass:
    """Once a step has failed the rest do nothing, and `result` says why."""

    def __init__(
        self, engine: LoadedEngine, lane: Context, settings: RunSettings, instruments: Instruments
    ) -> None:
        self._engine, self._lane, self._settings = engine, lane, settings
        self._using = instruments.using
        traces = settings.layer_method != "profiler" and instruments.allows("tracer")
        self._left = set(typing.get_args(LayerStep) if traces else ())
        self._tracing = contextlib.ExitStack()
        self._outcome: tuple[list[Layer], LayerProfile] | MachineError | None = None

    def take(self, step: LayerStep, iterations: int, hold: StreamHold | None) -> None:
        if step not in self._left:
            return
        self._left.remove(step)
        with self._using("tracer"):
            try:
                if step == "start":
                    self._start()
                elif step == "trace":
                    self._trace(iterations, hold)
                else:
                    self._outcome = self._label()
            except MachineError as error:
                self._outcome, self._left = error, set()
            if not self._left:
                with contextlib.suppress(MachineError):
                    self._tracing.close()

    def result(self, iterations: int, hold: StreamHold | None) -> tuple[list[Layer], LayerProfile]:
        warn = self._engine.trt.log.warn
        if self._settings.flush_l2:
            message = "--flush-l2 does not apply to layers, which are timed with a warm L2."
            warn("no-effect", message)
        for step in typing.get_args(LayerStep):
            self.take(step, iterations, hold)
        if isinstance(outcome := self._outcome, tuple):
            return outcome
        if outcome and self._settings.layer_method == "cupti":
            raise outcome
        if outcome:
            warn(
                "layers-from-profiler",
                "Layer times are from TensorRT's profiler, which inflates them. "
                f"{outcome.message} {outcome.remedy or ''}".rstrip(),
            )
        with self._using("profiler"):
            return profile_layers(self._engine, self._lane, iterations)

    def _start(self) -> None:
        if under_nsight():
            raise MachineError("CUPTI is in use by Nsight.")
        self._tracer, self._divider = Tracer(), DeviceBuffer(_DIVIDER_BYTES)
        self._tracing.enter_context(self._tracer.tracing())

    def _trace(self, iterations: int, hold: StreamHold | None) -> None:
        """Held, as the GPU time is, so that a gap between kernels is never a wait for the host."""
        lane = self._lane
        for _ in range(_SETTLING + iterations):
            self._divider.clear(lane.stream)
            lane.stream.synchronize()
            with hold.watched() if hold else contextlib.nullcontext():
                if hold:
                    hold.engage()
                lane.launch()
            lane.stream.synchronize()
        self._iterations = iterations

    def _label(self) -> tuple[list[Layer], LayerProfile]:
        stretches = itertools.groupby(
            self._tracer.collect(), lambda each: each.signature[:2] == ("memset", _DIVIDER_BYTES)
        )
        runs = [list(run) for is_divider, run in stretches if not is_divider][_SETTLING:]
        if len(runs) != self._iterations:
            raise MachineError("CUPTI did not see the work of every inference.")
        labels = label_operations(self._engine, self._lane, self._tracer)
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
        return describe(layers, self._engine.layers(self._lane.api)), profile
