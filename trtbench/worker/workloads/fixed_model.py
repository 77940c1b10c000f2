"""One model with one sample, which stays in the buffers of each stream."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from trtbench.files.dtypes import Array, Arrays
from trtbench.models.batches import batch_of
from trtbench.models.lengths import open_axes
from trtbench.spec.result import Graph, Run
from trtbench.spec.shapes import Shapes, all_matching
from trtbench.spec.trial import LayerStep
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.feed import Feed, note_generated, warn_of_random_work
from trtbench.worker.runtime.fixed_request import FixedRequest, IoBuffers
from trtbench.worker.runtime.interface import GraphState, LayerTimes, LoadedModel, Runner, Usage
from trtbench.worker.runtime.layout import Layout, Layouts

from .ready_model import ReadyModel, RequestFor, bytes_of_each_stream, new_stream

if TYPE_CHECKING:
    from trtbench.worker.cuda.driver import Stream
    from trtbench.worker.cuda.stream_hold import StreamHold
    from trtbench.worker.runtime.stream import WorkStream

    from .activation_sites import ActivationSites

_MEMORY_ORDER = ("weights", "activations", "io", "context")


class FixedModel(ReadyModel):
    """A model with a runner and buffers for each stream. Only the size of its batch can vary.

    With `probes_launches`, it first measures what a launch costs in this process.
    """

    is_fixed = True

    def __init__(self, model: LoadedModel, probes_launches: bool = False) -> None:
        self._model = model
        self._worker = model.worker
        self.settings = settings = model.settings
        model.choose_profiles()
        self.has_fixed_dims = not any(map(open_axes, model.inputs))
        self._feed = Feed(model.inputs, settings)
        self._given = self._feed.given_shapes()
        self._profile, shapes = profiles.choose(
            model.inputs, model.profiles, self._given, settings, self._wanted_profile()
        )
        self._shapes: Shapes = shapes
        names = [tensor.name for tensor in (*model.inputs, *model.outputs)]
        self._resident = all_matching(settings.resident, names, "input or output")
        self._uncopied = self._resident if settings.transfers else set(names)
        self._buffers: list[IoBuffers] = []  # these three have an item for each stream
        self.calls: list[FixedRequest] = []
        self._batches: list[dict[int, FixedRequest]] = []  # by the size of the batch
        self._sites: ActivationSites | None = None
        if model.runs_to_find_layouts:  # which may fail on made-up values
            self._note_generated()
        for index in range(settings.streams):
            stream = new_stream(self._worker)
            if probes_launches and stream.is_gpu and not index:
                self._probe(cast("Stream", stream))
            self._set_up(stream)
        if not model.runs_to_find_layouts:
            self._note_generated()
        self.requests = [[call] for call in self.calls]
        # A runtime replays the one graph that it has captured, so then every batch is padded.
        varies = settings.load.is_open and not (model.captures_itself and settings.wants_graph)
        self.batching = profiles.Batching.of(model.inputs, self._profile, self._shapes, varies)
        self._start()

    def _wanted_profile(self) -> int | None:
        wanted = self.settings.opt_profile
        if wanted == "all":  # this load only counts the profiles
            return 0 if self._model.is_built else None
        return wanted

    def _note_generated(self) -> None:
        control = self._model.control_inputs()
        generated = self._feed.generated
        warn = self._worker.warn
        note_generated(sorted(generated, key=lambda name: name not in control), warn)
        warn_of_random_work([name for name in generated if name in control], warn)

    def _probe(self, stream: "Stream") -> None:
        """Before the model has run, so that nothing it does can pass for the process's luck."""
        from trtbench.worker.cuda.driver import CudaError
        from trtbench.worker.cuda.launch_cost import launch_us

        instruments = self._worker.instruments
        if instruments.allows("probe") and instruments.allows("hold"):
            with instruments.using("probe"), contextlib.suppress(CudaError):
                self.launch_us = launch_us(stream, self._worker.gpu.sm_count)

    def _set_up(self, stream: "WorkStream") -> None:
        """Make one stream's runner, and fill its buffers."""
        model = self._model
        fitting = profiles.fitting(model.inputs, model.profiles, self._shapes)
        runner = model.runner(stream, Usage((self._profile, *fitting), is_fixed=True))
        made: Arrays = {}  # the values that the runner has asked for

        def layouts_at(shapes: Shapes) -> Layouts:
            def values(name: str, layout: Layout) -> Array:
                made[name] = self._feed.values(name, layout, shapes)
                return made[name]

            layouts = runner.layouts(shapes, values)
            self._shapes = shapes
            return layouts

        layouts = profiles.agreeing(layouts_at, model.inputs, self._profile, self._given, self._shapes)
        buffers = IoBuffers(runner)
        call = buffers.bind(layouts, self._uncopied)
        for name, port in call.inputs.items():
            if name not in made:
                made[name] = self._feed.values(name, port.layout, self._shapes)
            port.write(made.pop(name))
        runner.prepare()
        call.input_consumed = runner.input_consumed
        if self._resident:
            call.upload_all()
        self._buffers.append(buffers)
        self.calls.append(call)
        self._batches.append({})

    def _start(self) -> None:
        """Run the first inferences, and capture the graphs."""
        model = self._model
        barrier = self._worker.barrier
        first = self.calls[0]
        self._cold_start_ms = model.cold_start_ms | first.runner.cold_start_ms
        allocations = model.allocations()
        for _ in range(model.start_runs):
            allocations = model.allocations()
            self._cold_start_ms.setdefault("first_inference", self._run_each()[0])
        self.allocates_per_inference = not barrier.all(model.allocations() == allocations)
        compiling = (self._cold_start_ms.get(step, 0) for step in ("context", "first_inference"))
        model.keep_compiled(sum(compiling))
        first.runner.run_debug_aids(lambda: first.upload_all(self._resident), first.addresses)
        self._graph: GraphState = model.own_graph()
        # With allocations to count, a second load follows, and that one captures.
        if self.settings.wants_graph and not self.allocates_per_inference:
            from trtbench.worker.runtime.graphs import use_graphs

            self._graph = use_graphs(self.calls, runs_first=False)
            if self._graph == "fell-back":
                self._run_each()
        # The length of a lead-in follows from this, so ranks must agree on it.
        self.turn_s = barrier.most(round(self._timed_run(first) * 1e6)) / 1e9
        self._output_shapes = first.output_shapes()

    def _timed_run(self, call: FixedRequest) -> float:
        """The milliseconds of one request, with its copies even under --no-transfers."""
        self._worker.barrier.wait()
        start = time.perf_counter()
        call.run_with_copies(self._resident)
        return (time.perf_counter() - start) * 1e3

    def _run_each(self) -> list[float]:
        return [self._timed_run(call) for call in self.calls]

    def request(self) -> None:
        self.calls[0].run_with_copies(self._resident)

    def outputs(self) -> Arrays:
        return self.calls[0].infer()

    @property
    def _batch_varies(self) -> bool:
        return self.batching.least < self.batching.most

    def _bind_batch(self, stream: int, size: int) -> FixedRequest:
        """Use only the start of each of one stream's buffers, with the values that are there."""
        whole = self.calls[stream]

        def values(name: str, layout: Layout) -> Array:
            return layout.unpack(whole.inputs[name].buffer.host.bytes)

        whole.stream.synchronize()
        layouts = whole.runner.layouts(self.batching.at(size), values)
        return self._buffers[stream].bind(layouts, self._uncopied, shares_runner=True)

    def prepare_batch(self, size: int) -> None:
        for stream, by_size in enumerate(self._batches):
            whole = self.calls[stream]
            by_size[size] = batch = self._bind_batch(stream, size) if self._batch_varies else whole
            if batch.stream.is_gpu:  # on the CPU it has just run, to tell its layouts
                batch.warm(under_graph=bool(whole.graph))
            if size == self.batching.least:  # to which smaller ones are padded
                by_size |= dict.fromkeys(range(1, size), batch)
        self.restore_batch()

    def batches(self, stream: int) -> RequestFor:
        by_size = self._batches[stream]
        return lambda samples: by_size[len(samples)]

    def plain_runners(self, stream: int) -> Sequence[Runner]:
        whole = self.calls[stream]
        return [] if whole.graph else [whole.runner]

    def restore_batch(self) -> None:
        if not self._batch_varies:
            return
        for index, whole in enumerate(self.calls):
            if whole.stream.is_gpu:
                self._bind_batch(index, self.batching.most).enqueue()
                whole.stream.synchronize()
            else:
                whole.bind()

    def keep_compiled(self) -> None:
        self._model.keep_compiled()

    def at_site(self, number: int) -> contextlib.AbstractContextManager[None]:
        # Ranks stay, since a move takes an inference that a rank short of memory would skip.
        if not number or self.settings.ranks:
            return contextlib.nullcontext()
        if not self._sites and (home := self.calls[0].runner.movable_activations()):
            from .activation_sites import ActivationSites

            self._sites = ActivationSites(self.calls[0], home)
        return self._sites.at(number) if self._sites else contextlib.nullcontext()

    @contextlib.contextmanager
    def trying_graphs(self) -> Iterator[bool]:
        from trtbench.worker.runtime.graphs import trying_graphs

        if self._model.captures_itself:
            yield False
            return
        with trying_graphs(self.calls, runs_first=False) as captured:
            yield captured
        self._run_each()

    def describe(self) -> Run:
        model = self._model
        run = model.describe()
        method = run.method
        if self._worker.uses_gpu:
            method = replace(method, graph=self._graph, opt_profile=self._profile)
        tuned_for = profiles.opt_shapes(model.inputs, self._profile) if model.is_built else {}
        return replace(
            run,
            method=method,
            shapes={name: list(shape) for name, shape in self._shapes.items()},
            output_shapes=self._output_shapes,
            opt_shapes={name: list(shape) for name, shape in tuned_for.items() if shape != self._shapes[name]},
            batch=self.settings.batch or batch_of(model.inputs, self._shapes),
            cold_start_ms={step: round(ms, 3) for step, ms in self._cold_start_ms.items()},
            graph=_described_graph(self.calls),
        )

    def memory_bytes(self) -> dict[str, int]:
        model = self._model
        if self.settings.context.specialization == "lazy":  # it has had its time by now
            model.keep_compiled()
        if self._sites:
            self._sites.close()
        parts = model.memory_bytes()
        temporary = model.temporary_bytes(self._run_each)
        if self._worker.uses_gpu:
            parts["io"] = sum(buffers.gpu_bytes for buffers in self._buffers)
        memory = {part: parts[part] for part in _MEMORY_ORDER if part in parts}
        if temporary is not None:
            memory["temporary"] = temporary
        memory |= bytes_of_each_stream(memory, len(self.calls))
        if (needed := self.calls[0].runner.activations_for_profile()) is not None:
            memory["activations_for_profile"] = needed
        return memory

    def last_memory_bytes(self) -> dict[str, int]:
        needed = self.calls[0].runner.activations_for_shapes()
        return {} if needed is None else {"activations_for_shapes": needed}

    def prepare_layers(self, step: LayerStep, iterations: int, hold: "StreamHold | None") -> None:
        first = self.calls[0]
        first.runner.prepare_layers(step, first.launch, iterations, hold)

    def layers(self, iterations: int, hold: "StreamHold | None") -> LayerTimes:
        first = self.calls[0]
        return first.runner.layers(first.launch, iterations, hold)

    def layer_json(self) -> Any:
        return self.calls[0].runner.layer_json()


def _described_graph(calls: Sequence[FixedRequest]) -> Graph | None:
    graphs = [call.graph for call in calls if call.graph]
    if not graphs:
        return None
    return Graph(
        nodes=graphs[0].nodes,
        instantiate_ms=round(graphs[0].instantiate_ms, 3),
        launches=sum(graph.launches for graph in graphs),
    )
