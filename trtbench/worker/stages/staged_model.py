"""Stages as one model, whose request takes the next sample through them all."""

import dataclasses
import itertools
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from trtbench.errors import InputError
from trtbench.files.dtypes import Array
from trtbench.models.pipeline import naming_stage
from trtbench.spec import result
from trtbench.spec.result import Layer, LayerProfile, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes
from trtbench.spec.slices import slice_key
from trtbench.units import format_bytes
from trtbench.worker.runtime.feed import naming_sample
from trtbench.worker.runtime.model import Model
from trtbench.worker.runtime.place import Place
from trtbench.worker.runtime.profiles import Batching
from trtbench.worker.stages import description
from trtbench.worker.stages.call_plan import Launcher, at_once
from trtbench.worker.stages.shape_memory import ShapeMemory
from trtbench.worker.stages.stage import Stage

if TYPE_CHECKING:
    from trtbench.worker.cuda.stream_hold import StreamHold

_MOST_OUTPUT_BYTES = 4 << 30
_COMPILES_MS = 200  # a start that took longer has compiled something


@dataclasses.dataclass
class Timings:
    """Samples by metric: the whole's, and each slice's."""

    whole: defaultdict[str, list[float]] = dataclasses.field(
        default_factory=lambda: defaultdict(list)
    )
    slices: defaultdict[str, defaultdict[str, list[float]]] = dataclasses.field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )


class StagedModel(Model):
    """`cycle_s` is how long all the samples took in turn, once they were warm.

    `shapes` has each sample's, and `generator` is the last stage that generates.
    """

    def __init__(self, stages: Sequence[Stage], settings: RunSettings, place: Place) -> None:
        self.stages, self.settings, self.place = stages, settings, place
        self.samples, self.is_pipeline = stages[-1].samples, bool(stages[0].source.name)
        self.shapes = [description.all_shapes(stages, i) for i in range(len(self.samples))]
        self.mixes_shapes = any(own != self.shapes[0] for own in self.shapes)
        self._groups = description.shape_groups(self.shapes) if any(self.samples) else []
        self.generator = next((x for x in reversed(stages) if x.resources.settings.generates), None)
        self._contexts = {
            own: description.contexts(self.generator, own)
            for own in (self.generator.call_plans if self.generator else ())
            if self.generator
        }
        self._stamps = [(place.stamp(), place.stamp()) for _ in stages if self.is_pipeline]
        self._first_tokens_ms: list[float] = []
        self._turns = itertools.cycle(range(len(self.samples)))
        if settings.wants_layers and (self.mixes_shapes or (self.generator and stages[1:])):
            raise InputError(
                "--layers needs one set of shapes, so it takes no folder of unlike samples, and no "
                "pipeline that generates.",
                "Give it one sample, or one of the stages.",
            )
        self._start()

    def _start(self) -> None:
        calls = [[x for own in stage.call_plans for x in own.settle()] for stage in self.stages]
        self.place.wait()
        cold = self._cycle(watches_memory=self.place.is_gpu)  # on the CPU the cache itself is there
        counted = [stage.resources.network.allocations for stage in self.stages]
        warm = self._cycle()
        self.allocates_per_inference = counted != [
            x.resources.network.allocations for x in self.stages
        ]
        self.cycle_s, self._first_ms = sum(warm) / 1e3, cold[0]
        self._new_shapes_ms = max(sum(cold) - sum(warm), 0.0)
        for stage, own in zip(self.stages, calls, strict=True):
            resources, started = stage.resources, stage.resources.network.describe().cold_start_ms
            if started.get("context", 0) + self._new_shapes_ms > _COMPILES_MS:
                resources.network.keep_compiled()
            if resources.settings.wants_graph and not self.allocates_per_inference:
                reshapes = any(call_plan.reshapes for call_plan in stage.call_plans)
                with naming_stage(stage.source.name):
                    resources.capture(list(dict.fromkeys(own)), reshapes)

    def _cycle(self, watches_memory: bool = False) -> list[float]:
        times = []
        for sample, name in enumerate(self.samples):
            watches = {
                index: ShapeMemory(stage.call_plan(sample).count)
                for index, stage in enumerate(self.stages)
                if watches_memory and not sample and stage.call_plan(sample).reshapes
            }
            launchers = [watches.get(index, at_once) for index in range(len(self.stages))]
            with naming_sample(name):
                times.append(self.run(sample, launchers))
            for index, watch in watches.items():
                watch.report(self.stages[index].resources.warn)
        return times

    def run(self, sample: int, launchers: Sequence[Launcher] | None = None) -> float:
        """One request, waited for, and its milliseconds."""
        self._started = time.perf_counter()
        for index, stage in enumerate(self.stages):
            call_plan = stage.call_plan(sample)
            call_plan.begin()
            if self._stamps:
                self._stamps[index][0].record()
            call_plan.run(launchers[index] if launchers else at_once)
            if self._stamps:
                self._stamps[index][1].record()
            call_plan.end()
        self.place.wait()
        return (time.perf_counter() - self._started) * 1e3

    def time(self, sample: int, timings: Timings) -> None:
        """One request, and every figure of it."""
        self.note(sample, timings, "latency_ms", whole := self.run(sample))
        for index, (start, end) in enumerate(self._stamps):
            own = timings.slices[slice_key("stage", self.stages[index].source.name)]
            own["latency_ms"].append(ms := end.ms_since(start))
            whole -= ms
            if index:
                own["gap_ms"].append(start.ms_since(self._stamps[index - 1][1]))
        if self._stamps:
            timings.whole["gap_ms"].append(max(whole, 0.0))
        if self.generator:
            call_plan = self.generator.call_plan(sample)
            self.note(sample, timings, "first_token_ms", (call_plan.times[0] - self._started) * 1e3)
            steps = [(b - a) * 1e3 for a, b in itertools.pairwise(call_plan.times)]
            for name, first, end_at in self._contexts[call_plan]:
                if own_steps := steps[first:end_at]:
                    timings.slices[slice_key("context", name)]["inter_token_ms"] += own_steps
            if steps:
                timings.whole["inter_token_ms"] += steps
            if steps and self.place.is_gpu:
                timings.whole["enqueue_ms"].append(
                    statistics.median(call_plan.launches_s[1:]) * 1e3
                )

    def note(self, sample: int, timings: Timings, metric: str, value: float) -> None:
        timings.whole[metric].append(value)
        if self._groups:
            timings.slices[slice_key("shape", self._groups[sample])][metric].append(value)

    def request(self) -> None:
        self.run(next(self._turns))

    def _serve(self) -> None:
        self.run(sample := next(self._turns))
        if self.generator:
            first = self.generator.call_plan(sample).times[0]
            self._first_tokens_ms.append((first - self._started) * 1e3)

    def take_first_tokens_ms(self) -> Sequence[float]:
        timings, self._first_tokens_ms = self._first_tokens_ms, []
        return timings

    @property
    def batching(self) -> Batching:
        size = description.batch(self.generator or self.stages[0]) or 1
        return Batching({}, {}, size, size)

    def sender(self, lane: int, size: int) -> Callable[[], None]:
        return self._serve

    def each_output(self) -> Iterator[tuple[str, Array]]:
        """A generation may take minutes, so of those it gives only the last one at the start."""
        if self.generator or len(self.samples) == 1:
            yield from self._results(len(self.samples) - 1).items()
            return
        for outputs in self._each_sample_s_outputs():
            yield from outputs.items()

    def without_sample(self, name: str) -> str:
        return name.partition("/")[2] if self.samples[0] else name

    def _each_sample_s_outputs(self) -> Iterator[dict[str, Array]]:
        """Carried state starts afresh."""
        for stage in self.stages:
            stage.resources.turn = 0
        for sample in range(len(self.samples)):
            self.run(sample)
            yield self._results(sample)

    def _results(self, sample: int) -> dict[str, Array]:
        called = self.samples[sample]
        return {
            f"{called}/" * bool(called) + description.qualified(stage, name): array
            for stage in self.stages
            for name, array in stage.call_plan(sample).results().items()
        }

    def outputs(self) -> dict[str, Array]:
        """Each output of a folder's sample is named SAMPLE/OUTPUT."""
        found, size = dict[str, Array](), 0
        for outputs in self._each_sample_s_outputs():
            found |= outputs
            size += sum(array.nbytes for array in outputs.values())
            if size > _MOST_OUTPUT_BYTES and self.samples[0]:
                raise InputError(
                    f"The samples' outputs take over {format_bytes(_MOST_OUTPUT_BYTES)}.",
                    "Use fewer samples.",
                )
        return found

    def _stage(self, stage: Stage, sample: int) -> result.Stage:
        call_plan, resources = stage.call_plan(sample), stage.resources
        generation = description.generation(stage)
        names, links = [x.name for x in resources.network.tensors], resources.decoder.links
        fed = {*stage.links, *resources.wanted, *links, *links.values()}
        return result.Stage(
            name=stage.source.name,
            repeat=stage.source.repeat,
            graph=resources.graph if self.place.is_gpu else None,
            shapes=_listed(call_plan.shapes),
            output_shapes={
                x: list(call_plan.last[x].shape) for x in resources.outputs if x in call_plan.last
            },
            resident=[x for x in names if x in fed or not resources.copies(x)]
            if self.place.is_gpu
            else [],
            memory_bytes=resources.memory_bytes(),
            generation=generation and dataclasses.replace(generation, by_context=[]),
        )

    def describe(self) -> Run:
        runs = [stage.resources.network.describe() for stage in self.stages]
        largest = max(range(len(self.shapes)), key=lambda i: description.elements(self.shapes[i]))
        stages = [self._stage(stage, largest) for stage in self.stages]
        graphs = [stage.graph for stage in stages]
        graph = next((x for x in ("captured", "runtime", "fell-back", "off") if x in graphs), None)
        cold = _summed([run.cold_start_ms for run in runs])
        if not self.settings.provider:  # a provider has run already, to tell its shapes
            varies = self.generator or self.mixes_shapes
            cold |= (
                {"new_shapes": self._new_shapes_ms}
                if varies
                else {"first_inference": self._first_ms}
            )
        chosen = [x.method.specialization for x in runs if x.method.specialization != "eager"]
        last = self.stages[-1]
        return dataclasses.replace(
            runs[0],
            engine=result.Engine() if self.is_pipeline else runs[0].engine,
            method=dataclasses.replace(
                runs[0].method,
                graph=graph,
                opt_profile=None
                if self.is_pipeline or self.generator
                else runs[0].method.opt_profile,
                specialization=next(filter(None, chosen), runs[0].method.specialization),
            ),
            shapes=_listed(self.shapes[largest]),
            output_shapes={
                description.qualified(last, x): own for x, own in stages[-1].output_shapes.items()
            },
            batch=description.batch(self.generator or self.stages[0]),
            cold_start_ms={step: round(ms, 3) for step, ms in cold.items()},
            generation=description.generation(self.generator) if self.generator else None,
            dataset=description.dataset(self.shapes, self._groups) if self._groups else None,
            stages=stages if self.is_pipeline else [],
        )

    def memory_bytes(self) -> dict[str, int]:
        return {
            k: int(v) for k, v in _summed([x.resources.memory_bytes() for x in self.stages]).items()
        }

    def layers(
        self, iterations: int, hold: "StreamHold | None"
    ) -> tuple[list[Layer], LayerProfile]:
        """A generation's are those of its middle step. A stage's count for all its repeats."""
        found, profiles = [], []
        for stage in self.stages:
            runner, launch = stage.call_plan(0).typical_call()
            layers, profile = runner.layers(launch, iterations, hold)
            found += [_in_stage(layer, stage) for layer in layers]
            profiles.append(profile)
        if not self.is_pipeline:
            return found, profiles[0]
        return found, LayerProfile(method=profiles[-1].method, iterations=iterations)


def _in_stage(layer: Layer, stage: Stage) -> Layer:
    if not (name := stage.source.name):
        return layer
    times = {
        x: round(ms * stage.source.repeat, 7)
        for x in ("ms", "mean_ms")
        if (ms := getattr(layer, x))
    }
    nodes = [f"/{name}/{node.lstrip('/')}" for node in layer.onnx_nodes]
    return dataclasses.replace(
        layer, name=f"/{name}/{layer.name.lstrip('/')}", onnx_nodes=nodes, **times
    )


def _listed(shapes: Shapes) -> dict[str, list[int]]:
    return {name: list(shape) for name, shape in shapes.items()}


def _summed(each: Sequence[Mapping[str, float]]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for own in each:
        total.update(own)
    return dict(total)
