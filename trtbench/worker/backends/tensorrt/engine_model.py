"""A TensorRT engine made ready to run: contexts, buffers, the first inference and the graph."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trtbench.errors import GpuMemoryError, InputError, MachineError
from trtbench.models.batches import batch_of
from trtbench.spec.result import Graph, Layer, LayerProfile, Method, Run
from trtbench.spec.trial import LayerStep
from trtbench.worker.backends.tensorrt import debug
from trtbench.worker.backends.tensorrt.activation_sites import ActivationSites
from trtbench.worker.backends.tensorrt.context import Context
from trtbench.worker.backends.tensorrt.open_engine import OpenEngine
from trtbench.worker.cuda import nccl
from trtbench.worker.cuda.driver import Stream
from trtbench.worker.cuda.stream_hold import StreamHold
from trtbench.worker.rank_barrier import RankBarrier
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.buffers import Bindings
from trtbench.worker.runtime.feed import Feed, note_generated, warn_of_random_work
from trtbench.worker.runtime.model import GpuModel, fall_back

if TYPE_CHECKING:
    from trtbench.worker.backends.tensorrt.layer_times import LayerPass


class EngineModel(GpuModel):
    lanes: list[Context]

    def __init__(self, opened: OpenEngine, barrier: RankBarrier) -> None:
        self._barrier = barrier
        self._opened, self.engine, self._trt, self._jit = (
            opened,
            opened.engine,
            opened.trt,
            opened.jit,
        )
        self.settings = settings = opened.settings
        self._warn, self._counter = opened.trt.log.warn, opened.counter
        self._feed = Feed(self.engine.inputs, settings)
        self._given = self._feed.given_shapes()
        wanted = 0 if settings.opt_profile == "all" else settings.opt_profile
        self._profile, self._shapes = profiles.choose(
            self.engine.inputs, self.engine.profiles, self._given, settings, wanted
        )
        self.lanes = []

    def start(self) -> None:
        settings = self.settings
        self._opened.count_streamed_weights()
        note_generated(self._feed.generated, self._warn)
        if self.lanes[0].data_dependent:
            warn_of_random_work(self._feed.generated, self._warn)
        self._first_inference_ms = self._run_each()[0]
        calls = self._counter.calls
        self._run_each()
        self.allocates_per_inference = not self._barrier.all(self._counter.calls == calls)
        self._jit.save_cache(compiling_ms=self.lanes[0].creation_ms + self._first_inference_ms)
        if settings.context.debug_sync:
            debug.run_with_debug_sync(self.engine, self.lanes[0])
        if folder := settings.context.debug_tensors:
            debug.save_debug_tensors(self.engine, self.lanes[0], Path(folder))
        self._graph: Literal["off", "captured", "fell-back", "runtime"] = "off"
        if settings.context.rtx_graph:
            self._graph = "runtime" if self._can_capture_itself() else "fell-back"
        # With allocations to count, a second load follows, and that one captures.
        elif settings.wants_graph and not self.allocates_per_inference:
            self._graph = "captured" if self._capture() else "fell-back"
        self._sites = ActivationSites(self.lanes[0])

    @property
    def batching(self) -> profiles.Batching:
        varies = self.settings.load.is_open
        return profiles.Batching.of(self.engine.inputs, self._profile, self._shapes, varies)

    def keep_compiled(self) -> None:
        self._jit.save_cache()

    def at_site(self, number: int) -> contextlib.AbstractContextManager[None]:
        """TensorRT-RTX would capture its own graph again at each move.

        Ranks stay too, since a move takes an inference that a rank short of memory would skip.
        """
        stays = not number or self.settings.context.rtx_graph or self.settings.ranks
        return contextlib.nullcontext() if stays else self._sites.at(number)

    def lane(self, stream: Stream, bindings: Bindings) -> Context:
        engine, options = self.engine, self.settings.context
        context = Context(engine, self._jit.config, self._feed, stream, bindings)
        if ranks := self.settings.ranks:
            context.join(nccl.communicator(self._barrier), ranks)
        others = profiles.fitting(engine.inputs, engine.profiles, self._shapes)
        context.select_profile([self._profile, *others])
        try:
            context.set_shapes(self._shapes)
        except InputError:
            # Inputs that share a dimension must agree, and some may have been left at opt.
            shapes = profiles.following(engine.inputs, self._profile, self._given, self._shapes)
            if shapes == self._shapes:
                raise
            context.set_shapes(shapes)
            self._shapes = shapes
        context.bind_tensors()
        context.allocate_scratch(options.allocation)
        context.apply(options)
        self.lanes.append(context)
        return context

    def _run_each(self) -> list[float]:
        times = []
        for lane in self.lanes:
            self._barrier.wait()
            start = time.perf_counter()
            lane.request()
            lane.stream.synchronize()
            times.append((time.perf_counter() - start) * 1e3)
        return times

    def _can_capture_itself(self) -> bool:
        """TensorRT-RTX gives up its own graph in silence, so look for the cause instead."""
        if self.engine.resident_streamable_bytes() >= self.engine.streamable_bytes():
            return True
        self._warn(
            "graph-fallback",
            "TensorRT-RTX captures no graph while it streams weights, so this run has none. "
            "Leave out --weight-budget to get one.",
        )
        return False

    def _capture(self) -> bool:
        try:
            graphs = [self._opened.capture(lane) for lane in self.lanes]
        except GpuMemoryError:
            raise
        except MachineError as error:
            fall_back(error.message, self.settings, self._warn)
            graphs = []
        if not self._barrier.all(bool(graphs)):  # NCCL needs a graph on every rank or on none
            self._run_each()
            return False
        for lane, graph in zip(self.lanes, graphs, strict=True):
            lane.use_graph(graph)
        return True

    @contextlib.contextmanager
    def trying_graphs(self) -> Iterator[bool]:
        try:
            for lane in self.lanes:
                lane.use_graph(self._opened.capture(lane))
        except MachineError as error:
            self._warn("graph-trial-failed", f"A CUDA graph would not work here. {error.message}")
        yield all(lane.graph for lane in self.lanes)
        for lane in self.lanes:
            if graph := lane.graph:
                lane.use_graph(None)
                graph.close()
        self._run_each()

    def describe(self) -> Run:
        lane, engine = self.lanes[0], self.engine
        graph = None
        if lane.graph:
            graph = Graph(
                nodes=lane.graph.nodes,
                instantiate_ms=round(lane.graph.instantiate_ms, 3),
                launches=sum(each.graph.launches for each in self.lanes if each.graph),
            )
        return dataclasses.replace(
            self._opened.describe(),
            method=Method(graph=self._graph, opt_profile=self._profile),
            shapes={name: list(shape) for name, shape in self._shapes.items()},
            output_shapes={name: list(out.layout.shape) for name, out in lane.outputs.items()},
            opt_shapes={
                name: list(shape)
                for name, shape in profiles.opt_shapes(engine.inputs, self._profile).items()
                if shape != self._shapes[name]
            },
            batch=self.settings.batch or batch_of(engine.inputs, self._shapes),
            cold_start_ms={
                "deserialize": round(engine.deserialize_ms, 3),
                "context": round(lane.creation_ms, 3),
                "first_inference": round(self._first_inference_ms, 3),
            },
            graph=graph,
        )

    def memory_bytes(self) -> dict[str, int]:
        if self.settings.context.specialization == "lazy":  # it has had its time by now
            self._jit.save_cache()
        self._sites.close()
        counter = self._counter
        held = counter.live_bytes
        counter.peak_bytes = held
        self._run_each()
        parts = {
            "activations": sum(each.scratch.size for each in self.lanes),
            "io": sum(each.io_bytes for each in self.lanes),
            "context": max(held - self._opened.weights_bytes, 0),
        }
        memory = {
            "weights": self._opened.weights_bytes,
            **parts,
            "temporary": counter.peak_bytes - held,
        }
        if len(self.lanes) > 1:
            memory["each_stream"] = sum(parts.values()) // len(self.lanes)
        if not self._opened.counts:
            memory = {part: memory[part] for part in ("activations", "io")}
        memory["activations_for_profile"] = self.engine.scratch_bytes(self._profile)
        self._trt.log.errors.clear()
        return memory

    def last_memory_bytes(self) -> dict[str, int]:
        needed = self.lanes[0].scratch_for_shapes()
        return {} if needed is None else {"activations_for_shapes": needed}

    @functools.cached_property
    def _layer_pass(self) -> "LayerPass":
        from trtbench.worker.backends.tensorrt.layer_times import LayerPass

        return LayerPass(self.engine, self.lanes[0], self.settings, self._opened.instruments)

    def prepare_layers(self, step: LayerStep, iterations: int, hold: StreamHold | None) -> None:
        self._layer_pass.take(step, iterations, hold)

    def layers(self, iterations: int, hold: StreamHold | None) -> tuple[list[Layer], LayerProfile]:
        return self._layer_pass.result(iterations, hold)

    def layer_json(self) -> Any:
        return self.engine.layer_json(self.lanes[0].api)
