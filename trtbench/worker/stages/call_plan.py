"""One sample's way through one stage: a first call, and the steps or repeats that follow it.

A state has two buffers, and each step reads one and writes the other. One that the model writes in
place has only one.
"""

import functools
import time
from collections.abc import Mapping

import numpy as np

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.shapes import Shapes
from trtbench.units import format_shape
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.buffer import Buffer, Port
from trtbench.worker.runtime.calls import Call, Launcher, Request
from trtbench.worker.runtime.feed import Feed
from trtbench.worker.runtime.interface import Launch, Runner
from trtbench.worker.runtime.layout import Layout, Layouts

from .growth import GrowingCalls, Growth
from .resources import StageResources


def at_once(launch: Launch) -> None:
    launch()


class CallPlan(Request):
    """The calls of one sample in one stage, with their shapes and buffers.

    Making one plans it and reserves its memory. Once all are planned, each is `settle`d. With only
    one call, it is a whole request. Otherwise it is run by `begin`, `launch_all` and `end`.
    """

    def __init__(self, resources: StageResources, feed: Feed, linked: Mapping[str, Port], repeat: int) -> None:
        super().__init__(resources.stream)
        self.feed = feed
        self._resources = resources
        self._decoder = resources.decoder
        self._linked = linked  # the inputs that earlier stages give
        self._links = resources.decoder.links  # the output that feeds each state
        self._waits = resources.settings.generates  # whether the host waits for every step
        self.given = feed.given_shapes() | {name: linked[name].layout.shape for name in linked}
        self.count = resources.settings.new_tokens or repeat  # its calls
        self.shapes, self.profiles = self._choose()
        self.runner = resources.runner(self.profiles[0], resources.shapes, moves=bool(self._links))
        self.first = self._plan_first()  # the layouts of the first call
        self._stepper = self.runner
        self.growth = Growth(self.first, self.first)
        if self._has_steps:
            self._plan_steps()
        self.last = self.growth.layouts(max(self.count - 1, 1))
        self._buffers: dict[str, Buffer] = {}  # for the first call
        self._state: dict[str, tuple[Buffer, Buffer]] = {}  # the one written first, and the other
        self._uploads: dict[str, Buffer] = {}  # the host's values of each input that is copied
        self._resets: list[tuple[Buffer, Buffer | None, int]] = []  # a state, any values, its bytes
        self._place_inputs()
        self._place_outputs()
        timed_steps = self.count if self._waits else 0
        self.times = [0.0] * timed_steps  # the moment at which each step was answered
        self.launches_s = [0.0] * timed_steps  # the host's time to launch each

    @property
    def _has_steps(self) -> bool:
        return bool(self._links) and (self.count > 1 or self._resources.carried)

    @property
    def reshapes(self) -> bool:
        """Whether each step has other shapes than the last."""
        return bool(self.growth.moving)

    @property
    def _wanted_profile(self) -> int | None:
        wanted = self._resources.settings.opt_profile
        return wanted if isinstance(wanted, int) else None

    def _choose(self) -> tuple[Shapes, list[int]]:
        """The first call's shapes, and its profile and that of the steps."""
        model = self._resources.model
        profile, shapes = profiles.choose(
            self._resources.inputs, model.profiles, self.given, self._resources.settings, self._wanted_profile
        )
        return shapes, [profile, profile]

    def _plan_first(self) -> Layouts:
        def layouts_at(shapes: Shapes) -> Layouts:
            self.shapes = shapes
            return self._resources.layouts(self.runner, shapes, functools.partial(self._values, 0))

        if self._decoder.roles:
            layouts = layouts_at(self.shapes)
        else:
            inputs = self._resources.inputs
            layouts = profiles.agreeing(layouts_at, inputs, self.profiles[0], self.given, self.shapes)
        for name, port in self._linked.items():
            _check_fit(f"The link to '{name}'", port.layout, layouts[name], same_shape=True)
        return layouts

    def _values(self, step: int, name: str, layout: Layout) -> Array:
        """What an input holds, or for one that is not yet computed, what may stand for that."""
        is_state = name in self._links and (step or self.feed.source(name) is None)
        if (is_state or name in self._linked) and not self._decoder.inputs[name].is_shape_tensor:
            return np.zeros(layout.shape, dtypes.numpy_dtype(layout.dtype))
        return self.feed.values(name, layout, self.shapes)

    def _step_layouts(self, step: int, shapes: Shapes) -> Layouts:
        return self._resources.layouts(self._stepper, shapes, functools.partial(self._values, step))

    def _step_shapes(self, step: int, before: Layouts) -> Shapes:
        """The inputs' shapes at a step, given the layouts of the call before it."""
        shapes = dict(self.shapes)
        for name, output in self._links.items():
            if output not in before:
                raise _cannot_be_fed(output)
            is_static = -1 not in self._decoder.inputs[name].shape
            _check_fit(f"Feeding '{output}' to '{name}'", before[output], self.first[name], is_static)
            shapes[name] = before[output].shape
        return shapes

    def _grows(self, first_step: Shapes) -> bool:
        return first_step != self.shapes

    def _plan_steps(self) -> None:
        resources = self._resources
        shapes = self._step_shapes(1, self.first)
        grows = self._grows(shapes)
        if grows and resources.carried:
            raise InputError(
                "The state that is fed back changes its shape, so the steps cannot go on for ever.",
                "Give their number with --new-tokens, or the state's full size with --shapes.",
            )
        self._check_range(shapes)
        shape_count = None if grows else resources.shapes
        self._stepper = resources.runner(self.profiles[1], shape_count, moves=True)
        one = two = self._step_layouts(1, shapes)
        later = self._step_shapes(2, one) if self.count > 2 else shapes
        if later != shapes:
            self._check_range(later)
            two = self._step_layouts(2, later)
        self.growth = Growth(one, two)
        if self.growth.moving:
            self._check_growth(list(shapes))

    def _check_range(self, shapes: Shapes) -> None:
        model = self._resources.model
        if model.has_limits:
            profiles.nearest(self._resources.inputs, model.profiles, {self.profiles[1]: [shapes]})

    def _shape_tensors(self, step: int) -> Shapes:
        """Their values at a step."""
        names = [tensor.name for tensor in self._resources.inputs if tensor.is_shape_tensor]
        return {name: self.shapes[name] for name in names}

    def _check_growth(self, inputs: list[str]) -> None:
        """Memory is sized by the first two steps' pace, so the last must keep to that."""
        step = self.count - 1
        before = self.growth.shapes(step - 1)
        last = self.growth.shapes(step)
        last_inputs = {name: last[name] for name in inputs}
        last_inputs |= self._shape_tensors(step)
        self._check_range(last_inputs)
        moving = [name for name in self._links if not self._decoder.is_set_once(name)]
        steady = all(before[self._links[name]] == last[name] for name in moving)
        if steady and self._resources.model.has_limits:  # any other checks each shape as it comes
            layouts = self._step_layouts(step, last_inputs)
            steady = all(layouts[name].shape == shape for name, shape in last.items())
        if not steady:
            raise InputError(
                "The state does not grow by the same amount at every step.", "Start it at its full size, with --shapes."
            )

    def _most_bytes(self, name: str) -> int:
        return max(self.first[name].size_bytes, self.last[name].size_bytes)

    def _values_key(self, name: str) -> object:
        """With its name and layout, all that decides an input's first values."""
        return self.feed.identity(name), self.shapes[name]

    def _filled(self, name: str, on_host: bool) -> Buffer:
        layout = self.first[name]
        key = ("values", name, layout, self._values_key(name))
        return self._resources.filled(key, layout, lambda: self._values(0, name, layout), on_host)

    def _place_inputs(self) -> None:
        resources = self._resources
        for tensor in resources.inputs:
            name = tensor.name
            if name in self._links:
                self._place_state(name)
            elif name in self._linked:
                self._buffers[name] = self._linked[name].buffer
            elif resources.copies(name) and not tensor.on_host:
                self._buffers[name] = resources.buffer(("input", name), self.first[name].size_bytes)
                self._uploads[name] = self._filled(name, on_host=True)
            else:
                self._buffers[name] = self._filled(name, tensor.on_host)

    def _place_outputs(self) -> None:
        """On the CPU, one that nothing here reads stays the runner's own."""
        resources = self._resources
        for name, tensor in resources.outputs.items():
            needed = name in resources.wanted or name == self._decoder.next_token_output
            if name in self._buffers or not (needed or self.stream.is_gpu):
                continue
            if name in self.first:
                buffer = resources.buffer(("output", name), self._most_bytes(name), tensor.on_host)
                self._buffers[name] = self._buffers[tensor.aliases] if tensor.aliases else buffer
            elif needed:
                raise _cannot_be_fed(name)

    def _place_state(self, name: str) -> None:
        resources = self._resources
        output = self._links[name]
        start = self._linked.get(name)  # an earlier stage may give its first values
        size = max(self._most_bytes(name), self._most_bytes(output))
        written = resources.buffer(("state", output, 0), size, is_state=True)
        other = resources.buffer(("state", output, 1), size, is_state=True)
        if resources.outputs[output].aliases == name:
            written = other = start.buffer if start else written
        self._state[name] = written, other
        self._buffers[output] = written
        self._buffers[name] = start.buffer if start else other
        first_bytes = self.first[name].size_bytes
        if start or not first_bytes:
            return
        if self.feed.source(name) is not None:
            self._resets.append((other, self._filled(name, on_host=True), first_bytes))
        elif not self._decoder.may_be_stale(name) and not self._decoder.is_set_once(name):
            self._resets.append((other, None, first_bytes))

    def _buffers_at(self, step: int) -> dict[str, Buffer]:
        buffers = dict(self._buffers)
        for name, (written, other) in self._state.items():
            swaps = step % 2 or self._decoder.is_set_once(name)
            buffers[name] = written if swaps else other
            buffers[self._links[name]] = other if swaps else written
        return buffers

    def port(self, name: str) -> Port:
        """Where an output is at the end of a request."""
        state = next((state for state, output in self._links.items() if output == name), None)
        if state is None:
            return Port(self.last[name], self._buffers[name])
        if self.count == 1 or self._decoder.is_set_once(state):
            return Port(self.first[name], self._buffers[name])
        return Port(self.last[name], self._buffers_at(self.count - 1)[name])

    def settle(self) -> list[Call]:
        """Take its addresses, and give its calls."""
        resources = self._resources
        self._start = even = odd = resources.call(self.runner, self.first, self._buffers)
        if self._has_steps:
            even = resources.call(self._stepper, self.growth.layouts(1), self._buffers_at(2))
            odd = resources.call(self._stepper, self.growth.layouts(1), self._buffers_at(1))
        self._steps = even, odd
        self._growing = GrowingCalls(odd, even, self.growth) if self.growth.moving else None
        for name, values in self._uploads.items():
            target = self._buffers[name].device.pointer
            self._copies_in.append((target, values.host.address, self.first[name].size_bytes))
        for name in self._delivered():
            if not resources.copies(name) or name in resources.wanted:
                continue
            if name not in self._buffers:
                self._own_downloads.append(functools.partial(self._stepper.download, name))
            elif self._buffers[name].is_on_gpu:
                self._copies_out.append(self.port(name).copy_out())
        return [self._start, even, odd]

    def _delivered(self) -> list[str]:
        """The outputs that a caller would fetch."""
        return [name for name in self._resources.outputs if name not in self._links.values()]

    def launch(self) -> None:
        """Its first call."""
        self._start.launch()

    def begin(self) -> None:
        if not self._resources.turn:
            for state, values, size in self._resets:
                if values:
                    self.stream.copy_in(state.address, values.host.address, size)
                else:
                    self.stream.clear(state.address, size)
        self.upload(self.stream)

    def _launch_of(self, step: int) -> Launch:
        if not step:
            return self._start.launch
        if self._growing:
            return functools.partial(self._growing.launch, step)
        return self._steps[step % 2].launch

    def launch_all(self, launcher: Launcher = at_once, until: int | None = None) -> None:
        """Make all its calls, or the first few."""
        resources = self._resources
        clock = time.perf_counter
        for step in range(resources.turn, resources.turn + (until or self.count)):
            if step and self._waits:
                self._before_step(step)
            start = clock()
            launcher(self._launch_of(step))
            if self._waits:
                self.launches_s[step] = clock() - start
                self._after_step(step)
                self.times[step] = clock()
        if resources.carried:
            resources.turn += 1

    def _before_step(self, step: int) -> None:
        self.upload(self.stream)

    def _after_step(self, step: int) -> None:
        self.download(self.stream)
        self.stream.synchronize()

    def end(self) -> None:
        if not self._waits:
            self.download(self.stream)

    def typical_call(self) -> tuple[Runner, Launch]:
        """Run up to its middle step or its only call, and give what repeats that."""
        step = self.count // 2 if self._has_steps else 0
        self._resources.turn = 0
        self.begin()
        self.launch_all(until=step + 1)
        self.stream.synchronize()
        if step and self._growing:
            return self._stepper, self._stepper.launch
        call = self._steps[step % 2] if step else self._start
        call.bind()
        return call.runner, call.launch

    def results(self) -> Arrays:
        """The outputs of the request that has just ended."""
        resources = self._resources
        ports = {name: self.port(name) for name in resources.outputs if name in self._buffers}
        if resources.carried and resources.turn > 1:
            buffers = self._buffers_at(resources.turn - 1)
            ports = {name: Port(port.layout, buffers[name]) for name, port in ports.items()}
        has_stepped = self.count > 1 or resources.turn > 1
        arrays = (self._stepper if has_stepped else self.runner).own_outputs()
        for name, port in ports.items():
            port.download(self.stream)
            self.stream.synchronize()
            arrays[name] = port.read()
        return {name: arrays[name] for name in resources.outputs}

    def first_outputs(self) -> Arrays:
        """Run as much of it as shows whether its inputs were read rightly, and give the outputs."""
        self.begin()
        self.launch_all(until=min(self.count, 2))
        self.end()
        self.stream.synchronize()
        return self.results()

    def comparable(self, ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> list[str]:
        """Those of one request's first outputs that must be the same in any batch."""
        return list(ours)

    @property
    def state_bytes(self) -> int:
        return sum(self.port(name).layout.size_bytes for name in set(self._links.values()))


def _cannot_be_fed(output: str) -> InputError:
    return InputError(f"The shape of '{output}' depends on the data, so it cannot be fed.")


def _check_fit(subject: str, given: Layout, taken: Layout, same_shape: bool) -> None:
    """Refuse an output that an input cannot read where it lies."""
    fits = given.shape == taken.shape if same_shape else len(given.shape) == len(taken.shape)
    if given.dtype != taken.dtype or not fits:
        raise InputError(
            f"{subject} does not fit: the output is {given.dtype} {format_shape(given.shape)}, "
            f"and the input {taken.dtype} {format_shape(taken.shape)}."
        )
    if given != taken and not (given.is_dense and taken.is_dense):
        raise InputError(
            f"{subject} does not fit: the two have different formats in memory.",
            "Build both with the same --output-formats and --input-formats.",
        )
