"""Stages as one model: a folder of samples, a generation, carried state or a pipeline."""

import contextlib
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from trtbench.errors import InputError
from trtbench.files.dtypes import Array, Arrays
from trtbench.models.lengths import open_axes
from trtbench.models.pipeline import naming_stage
from trtbench.spec.result import Engine, LayerProfile, Method, Run
from trtbench.units import format_bytes
from trtbench.worker.runtime.calls import Call, Launcher, Request
from trtbench.worker.runtime.feed import naming_sample
from trtbench.worker.runtime.interface import GraphState, LayerTimes, Runner
from trtbench.worker.runtime.profiles import Batching
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.stages import description
from trtbench.worker.stages.call_plan import at_once
from trtbench.worker.stages.chain import Chain
from trtbench.worker.stages.shape_memory import ShapeMemory
from trtbench.worker.stages.stage import Stage

from .ready_model import ReadyModel, RequestFor, bytes_of_each_stream, new_stream, summed

if TYPE_CHECKING:
    from trtbench.worker.cuda.stream_hold import StreamHold

_MOST_OUTPUT_BYTES = 4 << 30
_COMPILES_MS = 200  # a start that took longer has compiled something
_GRAPH_STATES: tuple[GraphState, ...] = ("captured", "runtime", "fell-back", "off")  # best first


class StagedModel(ReadyModel):
    """Stages that are told their shapes and addresses call by call.

    Where a request is one launch, as in a folder of samples, it can have several streams.
    """

    def __init__(self, stages: Sequence[Stage], worker: WorkerContext) -> None:
        self.settings = settings = worker.settings
        self._stages = stages  # on the first stream
        self._stream = stages[0].resources.stream
        self._samples = stages[-1].samples
        self._shapes = [description.given_shapes(stages, i) for i in range(len(self._samples))]
        generators = [stage for stage in stages if stage.source.settings.generates]
        self._generator = generators[-1] if generators else None
        self.generates = bool(generators)
        self.stage_names = [stage.source.name for stage in stages if stage.source.name]
        self.is_one_launch = not self.stage_names and not stages[0].resources.decoder.links
        self.has_fixed_dims = not any(map(open_axes, stages[0].resources.inputs))
        self.mixes_shapes = any(shapes != self._shapes[0] for shapes in self._shapes)
        self.shape_groups = description.shape_groups(self._shapes) if any(self._samples) else []
        self.detail_metrics = self._detail_metrics()
        self._batch = description.batch(self._generator or stages[0])
        self.batching = Batching({}, {}, self._batch or 1, self._batch or 1)
        if settings.wants_layers and (self.mixes_shapes or (self.generates and stages[1:])):
            raise InputError(
                "--layers needs one set of shapes, so it takes no folder of unlike samples, and no "
                "pipeline that generates.",
                "Give it one sample, or one of the stages.",
            )
        self._by_stream = [[stage] for stage in stages]  # each stage, on every stream
        if self.is_one_launch:
            for _ in range(1, settings.streams):
                self._by_stream[0].append(stages[0].on(new_stream(worker)))
            self.requests = [stage.call_plans for stage in self._by_stream[0]]
        else:
            self.requests = [self._chains()]
        self._in_turn = itertools.cycle(self.requests[0])
        self._start()

    def _detail_metrics(self) -> dict[str, int]:
        metrics = {"gap_ms": 1} if self.stage_names else {}
        if self._generator:
            metrics["first_token_ms"] = 1
            if steps := min(call_plan.count for call_plan in self._generator.call_plans) - 1:
                metrics["inter_token_ms"] = steps
        return metrics

    def _chains(self) -> list[Chain]:
        stamps = [(self._stream.event(), self._stream.event()) for _ in self.stage_names]
        samples = range(len(self._samples))
        return [Chain(self._stages, sample, stamps, self._generator) for sample in samples]

    def _start(self) -> None:
        """Take the addresses, run every sample twice, and capture the graphs."""
        self._calls = [_settled(on_streams) for on_streams in self._by_stream]  # by stage
        for requests in self.requests:
            requests[0].stream.synchronize()
        # On the CPU the cache itself is in the host's memory.
        cold_ms = self._turn(self.requests[0], watches_memory=self._stream.is_gpu)
        for requests in self.requests[1:]:
            self._turn(requests)
        allocations = self._allocations()
        warm_ms = self._turn(self.requests[0])
        self.allocates_per_inference = self._allocations() != allocations
        self.turn_s = sum(warm_ms) / 1e3
        self._first_ms = cold_ms[0]
        self._new_shapes_ms = max(sum(cold_ms) - sum(warm_ms), 0.0)
        self._graphs: list[GraphState] = []  # by stage
        for stage, calls in zip(self._stages, self._calls, strict=True):
            if _cold_start_ms(stage).get("context", 0) + self._new_shapes_ms > _COMPILES_MS:
                stage.resources.model.keep_compiled()
            with naming_stage(stage.source.name):
                self._graphs.append(self._capture(stage, calls))

    def keep_compiled(self) -> None:
        for stage in self._stages:
            stage.resources.model.keep_compiled()

    def _allocations(self) -> int:
        return sum(stage.resources.model.allocations() for stage in self._stages)

    def _capture(self, stage: Stage, calls: Sequence[Call]) -> GraphState:
        # With allocations to count, a second load follows, and that one captures.
        if not stage.source.settings.wants_graph or self.allocates_per_inference:
            return stage.resources.model.own_graph()
        from trtbench.worker.runtime.graphs import use_graphs

        subject = f"The stage '{stage.source.name}'" if stage.source.name else "This run"
        return use_graphs(calls, True, subject, self._graph_obstacle(stage))

    def _graph_obstacle(self, stage: Stage) -> str | None:
        if any(call_plan.reshapes for call_plan in stage.call_plans):
            return "The context grows, so every step has new shapes."
        return None

    def _turn(self, requests: Sequence[Request], watches_memory: bool = False) -> list[float]:
        """Run every sample once, and give the milliseconds of each."""
        times = []
        for sample, request in enumerate(requests):
            launchers: list[Launcher] = [at_once] * len(self._stages)
            for index, stage in enumerate(self._stages):
                if watches_memory and not sample and stage.call_plan(sample).reshapes:
                    launchers[index] = ShapeMemory(stage.call_plan(sample).count)
            start = time.perf_counter()
            with naming_sample(self._samples[sample]):
                request.run_with(launchers)
            times.append((time.perf_counter() - start) * 1e3)
            for launcher in launchers:
                if isinstance(launcher, ShapeMemory):
                    launcher.report(self._stages[0].resources.model.worker.warn)
        return times

    def request(self) -> None:
        next(self._in_turn).run()

    def changes_shape(self, sample: int) -> bool:
        return self._shapes[sample] != self._shapes[sample - 1]

    def batches(self, stream: int) -> RequestFor:
        """A batch is one whole sample, however few requests it serves."""
        requests = self.requests[stream]
        return lambda samples: requests[samples[0]]

    def plain_runners(self, stream: int) -> Sequence[Runner]:
        return [] if self._calls[0][0].graph else self._by_stream[0][stream].resources.runners

    @contextlib.contextmanager
    def trying_graphs(self) -> Iterator[bool]:
        from trtbench.worker.runtime.graphs import trying_graphs

        if not self.is_one_launch or self._stages[0].resources.model.captures_itself:
            yield False
            return
        with trying_graphs(self._calls[0], runs_first=True) as captured:
            yield captured

    def each_output(self) -> Iterator[tuple[str, Array]]:
        """A generation may take minutes, so of those it gives only the last one at the start."""
        if self.generates or len(self._samples) == 1:
            yield from self._results(len(self._samples) - 1).items()
            return
        for outputs in self._outputs_by_sample():
            yield from outputs.items()

    def without_sample(self, name: str) -> str:
        return name.partition("/")[2] if self._samples[0] else name

    def _outputs_by_sample(self) -> Iterator[Arrays]:
        """Run each in turn. Carried state starts afresh."""
        for stage in self._stages:
            stage.resources.turn = 0
        for sample, request in enumerate(self.requests[0]):
            request.run()
            yield self._results(sample)

    def _results(self, sample: int) -> Arrays:
        prefix = f"{self._samples[sample]}/" if self._samples[sample] else ""
        arrays = {}
        for stage in self._stages:
            for name, array in stage.call_plan(sample).results().items():
                arrays[prefix + stage.qualified(name)] = array
        return arrays

    def outputs(self) -> Arrays:
        """Each output of a folder's sample is named SAMPLE/OUTPUT."""
        arrays: Arrays = {}
        size = 0
        for outputs in self._outputs_by_sample():
            arrays |= outputs
            size += sum(array.nbytes for array in outputs.values())
            if size > _MOST_OUTPUT_BYTES and self._samples[0]:
                raise InputError(
                    f"The samples' outputs take over {format_bytes(_MOST_OUTPUT_BYTES)}.", "Use fewer samples."
                )
        return arrays

    def describe(self) -> Run:
        """The shapes are those of the largest sample."""
        first = self._stages[0].resources.model.describe()
        sizes = list(map(description.elements, self._shapes))
        largest = sizes.index(max(sizes))
        stages = []
        for on_streams, graph in zip(self._by_stream, self._graphs, strict=True):
            stages.append(description.stage_result(on_streams[0], largest, graph, _memory(on_streams)))
        last_outputs = stages[-1].output_shapes
        dataset = None
        if self.shape_groups:
            by_shape = description.by_shape(self._shapes, self.shape_groups)
            dataset = description.dataset(self._shapes, by_shape)
        return replace(
            first,
            engine=Engine() if self.stage_names else first.engine,
            method=self._method(first.method),
            shapes=description.as_lists(self._shapes[largest]),
            output_shapes={self._stages[-1].qualified(name): shape for name, shape in last_outputs.items()},
            batch=self._batch,
            cold_start_ms={step: round(ms, 3) for step, ms in self._cold_start_ms().items()},
            generation=description.generation(self._generator) if self._generator else None,
            dataset=dataset,
            stages=stages if self.stage_names else [],
        )

    def _method(self, method: Method) -> Method:
        if self._stream.is_gpu:
            method = replace(method, graph=min(self._graphs, key=_GRAPH_STATES.index))
        first = self._stages[0]
        if first.resources.model.is_built and not self.stage_names and not self.generates:
            method = replace(method, opt_profile=first.call_plan(0).profiles[0])
        # Eager is the usual way, so any other is the one to tell of.
        ways = [stage.resources.runners[-1].specialization for stage in self._stages]
        unusual = [way for way in ways if way not in (None, "eager")]
        return replace(method, specialization=(unusual or ways)[0])

    def _cold_start_ms(self) -> dict[str, float]:
        steps = summed(map(_cold_start_ms, self._stages))
        if self._stages[0].resources.model.runs_to_find_layouts:  # so no sample was new to it
            steps.pop("first_inference", None)
        elif self.generates or self.mixes_shapes:
            steps["new_shapes"] = self._new_shapes_ms
        else:
            steps["first_inference"] = self._first_ms
        return steps

    def memory_bytes(self) -> dict[str, int]:
        memory = summed(map(_memory, self._by_stream))
        return memory | bytes_of_each_stream(memory, len(self.requests))

    def layers(self, iterations: int, hold: "StreamHold | None") -> LayerTimes:
        """A generation's are those of its middle step."""
        all_layers = []
        for stage in self._stages:
            runner, launch = stage.call_plan(0).typical_call()
            layers, profile = runner.layers(launch, iterations, hold)
            all_layers += [description.layer_in_stage(layer, stage) for layer in layers]
        if self.stage_names:
            profile = LayerProfile(method=profile.method, iterations=iterations)
        return all_layers, profile


def _settled(on_streams: Sequence[Stage]) -> list[Call]:
    calls = []
    for stage in on_streams:
        for call_plan in stage.call_plans:
            calls += call_plan.settle()
    return list(dict.fromkeys(calls))


def _cold_start_ms(stage: Stage) -> dict[str, float]:
    by_runner = [runner.cold_start_ms for runner in stage.resources.runners]
    return summed([stage.resources.model.cold_start_ms, *by_runner])


def _memory(on_streams: Sequence[Stage]) -> dict[str, int]:
    """Of one stage on all its streams."""
    buffers = summed(stage.resources.buffer_bytes() for stage in on_streams)
    return on_streams[0].resources.model.memory_bytes() | buffers
