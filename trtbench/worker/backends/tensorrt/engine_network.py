"""A TensorRT engine as a stage: a context for each profile that it uses, all on one stream."""

import dataclasses
from collections.abc import Callable

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.spec.result import Layer, LayerProfile, Method, Run
from trtbench.spec.shapes import Shapes
from trtbench.worker.backends.tensorrt.context import Context
from trtbench.worker.backends.tensorrt.open_engine import OpenEngine
from trtbench.worker.cuda.driver import DeviceBuffer
from trtbench.worker.cuda.stream_hold import StreamHold
from trtbench.worker.runtime.buffers import Bindings
from trtbench.worker.runtime.gpu_place import GpuPlace
from trtbench.worker.runtime.layout import Layout
from trtbench.worker.runtime.network import Network, Runner, Values
from trtbench.worker.runtime.place import Place

_MOST_SPECIALIZED = 16  # shapes, each of which takes TensorRT-RTX about 2 s


class _Runner(Runner):
    def __init__(self, opened: OpenEngine, context: Context) -> None:
        self._opened, self.context = opened, context
        inputs = opened.engine.inputs
        self.shaped = {x.name for x in inputs if -1 in x.shape and not x.is_shape_tensor}
        self.set_shape, self.set_address = (
            context.api.set_input_shape,
            context.api.set_tensor_address,
        )

    def layouts(self, shapes: Shapes, values: Values) -> dict[str, Layout]:
        self.bound = None
        self.context.set_shapes(shapes)
        return self.context.layouts()

    def launch(self) -> None:
        self.context.enqueue()
        self.context.download(self.context.stream)

    def own_outputs(self) -> dict[str, Array]:
        outputs = self.context.outputs.items()
        return {name: dtypes.portable(own.read(), own.layout.dtype) for name, own in outputs}

    def captured(self) -> Callable[[], None]:
        return self._opened.capture(self.context).launch

    def layers(
        self, launch: Callable[[], None], iterations: int, hold: StreamHold | None
    ) -> tuple[list[Layer], LayerProfile]:
        from trtbench.worker.backends.tensorrt.layer_times import LayerPass

        opened, self.context.launch = self._opened, launch
        own = LayerPass(opened.engine, self.context, opened.settings, opened.instruments)
        return own.result(iterations, hold)


class EngineNetwork(Network):
    def __init__(self, opened: OpenEngine, place: Place) -> None:
        assert isinstance(place, GpuPlace)
        self._opened, self._engine, self._stream = opened, opened.engine, place.stream
        self.tensors, self.profiles = opened.engine.tensors, opened.engine.profiles
        self._runners: dict[tuple[int, str | None], _Runner] = {}
        self._scratch: dict[int | None, DeviceBuffer] = {}

    @property
    def allocations(self) -> int:  # type: ignore[override]
        return self._opened.counter.calls

    def _specialization(self, shapes: int | None) -> str | None:
        """Lazy kernels arrive in the middle of the timing, and their compiler slows the host."""
        asked = self._opened.settings.context.specialization
        if not self._opened.trt.compiles_at_load:
            return None
        if asked == "eager" and shapes is None:
            raise InputError(
                "--specialization eager would compile for seconds at every step, since the state "
                "grows.",
                "Leave it out, or use --specialization lazy.",
            )
        return asked or ("eager" if shapes and shapes <= _MOST_SPECIALIZED else "none")

    def runner(self, profile: int, shapes: int | None, moves: bool) -> Runner:
        opened, options = self._opened, self._opened.settings.context
        specialization = self._specialization(shapes)
        if (profile, specialization) not in self._runners:
            config = opened.jit.config_for(specialization) if specialization else None
            context = Context(self._engine, config, None, self._stream, Bindings())
            context.select_profile([profile])
            opened.count_streamed_weights()
            sized_for = profile if options.allocation == "profile" else None
            if sized_for not in self._scratch:  # they take turns, so they share it
                self._scratch[sized_for] = DeviceBuffer(self._engine.scratch_bytes(sized_for))
            context.use_scratch(self._scratch[sized_for])
            context.apply(options)
            self._runners[profile, specialization] = _Runner(opened, context)
        return self._runners[profile, specialization]

    def describe(self) -> Run:
        contexts = [runner.context for runner in self._runners.values()]
        (profile, _), (_, specialization) = next(iter(self._runners)), next(reversed(self._runners))
        return dataclasses.replace(
            self._opened.describe(),
            method=Method(opt_profile=profile, specialization=specialization),
            cold_start_ms={
                "deserialize": self._engine.deserialize_ms,
                "context": sum(context.creation_ms for context in contexts),
            },
        )

    def keep_compiled(self) -> None:
        self._opened.jit.save_cache()

    def memory_bytes(self) -> dict[str, int]:
        opened = self._opened
        memory = {"activations": sum(each.size for each in self._scratch.values())}
        if opened.counts:
            held = max(opened.counter.live_bytes - opened.weights_bytes, 0)
            memory |= {"weights": opened.weights_bytes, "context": held}
        return memory
