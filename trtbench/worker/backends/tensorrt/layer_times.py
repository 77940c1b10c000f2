"""An engine's layer pass: kernels traced as they really run or, failing that, the profiler."""

import contextlib
import itertools
import typing
from typing import TYPE_CHECKING

from trtbench.errors import MachineError
from trtbench.layers.attribution import Traced, attribute
from trtbench.models.engine.layer_info import describe
from trtbench.spec.trial import LayerStep
from trtbench.worker.cuda.cupti import Operation, Tracer
from trtbench.worker.cuda.driver import DeviceBuffer
from trtbench.worker.cuda.markers import under_nsight
from trtbench.worker.cuda.stream_hold import StreamHold
from trtbench.worker.runtime.interface import Launch, LayerTimes

from .layer_kernels import label_operations
from .layer_profiler import profile_layers

if TYPE_CHECKING:
    from .engine_runner import EngineRunner

_SETTLING = 3  # the first traced launches pay for setting the tracing up
_LEAST_ATTRIBUTED = 0.5
_DIVIDER_BYTES = 1021  # a memset of this odd size goes before each traced inference


class LayerPass:
    """The timing of one runner's layers, step by step.

    Once a step has failed the rest do nothing, and `result` says why.
    """

    def __init__(self, runner: "EngineRunner") -> None:
        self._runner = runner
        self._settings = runner.model.settings
        instruments = runner.model.worker.instruments
        self._using = instruments.using
        traces = self._settings.layer_method != "profiler" and instruments.allows("tracer")
        self._left = set(typing.get_args(LayerStep) if traces else ())
        self._tracing = contextlib.ExitStack()
        self._outcome: LayerTimes | MachineError | None = None

    def take(self, step: LayerStep, launch: Launch, iterations: int, hold: StreamHold | None) -> None:
        if step not in self._left:
            return
        self._left.remove(step)
        with self._using("tracer"):
            try:
                if step == "start":
                    self._start()
                elif step == "trace":
                    self._trace(launch, iterations, hold)
                else:
                    self._outcome = self._label()
            except MachineError as error:
                self._outcome = error
                self._left.clear()
            if not self._left:
                with contextlib.suppress(MachineError):
                    self._tracing.close()

    def result(self, launch: Launch, iterations: int, hold: StreamHold | None) -> LayerTimes:
        warn = self._runner.model.worker.warn
        if self._settings.flush_l2:
            message = "--flush-l2 does not apply to layers, which are timed with a warm L2."
            warn("no-effect", message)
        for step in typing.get_args(LayerStep):
            self.take(step, launch, iterations, hold)
        outcome = self._outcome
        if isinstance(outcome, tuple):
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
            return profile_layers(self._runner, iterations)

    def _start(self) -> None:
        if under_nsight():
            raise MachineError("CUPTI is in use by Nsight.")
        self._tracer = Tracer()
        self._divider = DeviceBuffer(_DIVIDER_BYTES)
        self._tracing.enter_context(self._tracer.tracing())

    def _trace(self, launch: Launch, iterations: int, hold: StreamHold | None) -> None:
        """Held, as the GPU time is, so that a gap between kernels is never a wait for the host."""
        stream = self._runner.stream
        for _ in range(_SETTLING + iterations):
            self._divider.clear(stream)
            stream.synchronize()
            with hold.watched() if hold else contextlib.nullcontext():
                if hold:
                    hold.engage()
                launch()
            stream.synchronize()
        self._iterations = iterations

    def _label(self) -> LayerTimes:
        def is_divider(operation: Operation) -> bool:
            return operation.signature[:2] == ("memset", _DIVIDER_BYTES)

        stretches = itertools.groupby(self._tracer.collect(), is_divider)
        inferences = [list(stretch) for divides, stretch in stretches if not divides][_SETTLING:]
        if len(inferences) != self._iterations:
            raise MachineError("CUPTI did not see the work of every inference.")
        labels = label_operations(self._runner, self._tracer)
        traces = []
        for operations in inferences:
            trace = []
            for operation, layer in zip(operations, labels.of(operations), strict=True):
                times = operation.start_ns, operation.end_ns
                trace.append(Traced(operation.name, layer, *times, operation.stream))
            traces.append(trace)
        layers, profile = attribute(traces)
        charged = sum(layer.ms or 0 for layer in layers)
        if charged < _LEAST_ATTRIBUTED * (charged + (profile.unattributed_ms or 0)):
            raise MachineError("This TensorRT's kernels could not be matched to its layers.")
        return describe(layers, self._runner.engine.layers(self._runner.api)), profile
