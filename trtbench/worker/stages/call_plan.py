"""One sample's way through one stage: a first call, and the steps or repeats that follow it.

A state has two places, and each step reads one and writes the other. One that the model writes in
place has only one.
"""

import functools
import time
from collections.abc import Callable, Mapping

import numpy as np

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.spec.shapes import Shapes
from trtbench.units import format_shape
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.feed import Feed
from trtbench.worker.runtime.layout import Layout
from trtbench.worker.runtime.network import Runner
from trtbench.worker.runtime.place import Slot
from trtbench.worker.stages.calls import Call, GrowingCalls, Growth, Layouts, is_dense
from trtbench.worker.stages.resources import Port, StageResources

Launcher = Callable[[Callable[[], None]], None]


def at_once(launch: Callable[[], None]) -> None:
    launch()


class CallPlan:
    """Making one plans it and asks for its memory. Once all are planned, each is `settle`d.

    It makes `count` calls. If it generates, `times` has the moment at which each was answered,
    and `launches_s` the host's time to launch it.
    """

    def __init__(
        self, resources: StageResources, feed: Feed, linked: Mapping[str, Port], repeat: int
    ) -> None:
        self._resources, self._feed, self._linked, self._place = (
            resources,
            feed,
            linked,
            resources.place,
        )
        self._links, self._waits = resources.decoder.links, resources.settings.generates
        self.given = {**feed.given_shapes(), **{x: own.layout.shape for x, own in linked.items()}}
        self.count = resources.settings.new_tokens or repeat
        self.shapes, self.profiles = self._choose()
        self.runner, self.first = self._plan_first()
        self._stepper, self.growth = self.runner, Growth(self.first, self.first)
        if self._has_steps:
            self._plan_steps()
        self.last = self.growth.layouts(max(self.count - 1, 1))
        self._uploads: list[tuple[Slot, Slot, int]] = []
        self._resets: list[tuple[Slot, Slot | None, int]] = []
        self._at: dict[str, Slot] = {}  # for the first call
        self._state: dict[str, tuple[Slot, Slot]] = {}
        self._place_tensors()
        self.times, self.launches_s = ([0.0] * self.count * self._waits for _ in range(2))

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
        resources = self._resources
        profile, shapes = profiles.choose(
            resources.inputs,
            resources.network.profiles,
            self.given,
            resources.settings,
            self._wanted_profile,
        )
        return shapes, [profile, profile]

    def _plan_first(self) -> tuple[Runner, Layouts]:
        resources, shapes = self._resources, self.shapes
        runner = resources.network.runner(
            self.profiles[0], resources.shapes, moves=bool(self._links)
        )
        values = functools.partial(self._values, 0)
        try:
            layouts = resources.layouts(runner, shapes, values)
        except InputError:
            # Inputs that share a dimension must agree, and some may have been left at opt.
            self.shapes = profiles.following(resources.inputs, self.profiles[0], self.given, shapes)
            if self.shapes == shapes or resources.decoder.roles:
                raise
            layouts = resources.layouts(runner, self.shapes, values)
        for name, port in self._linked.items():
            _check_fit(f"The link to '{name}'", port.layout, layouts[name], True)
        return runner, layouts

    def _values(self, step: int, name: str, layout: Layout) -> Array:
        """What an input holds, or for one that is not yet computed, what may stand for that."""
        dtype = dtypes.numpy_dtype(layout.dtype)
        if self._resources.decoder.inputs[name].is_shape_tensor:
            return np.array(self.shapes[name], dtype).reshape(layout.shape)
        is_state = name in self._links and (step or self._feed.source(name) is None)
        if is_state or name in self._linked:
            return np.zeros(layout.shape, dtype)
        return self._feed.array(layout, name)

    def _step_shapes(self, step: int, before: Layouts) -> Shapes:
        for name, output in self._links.items():
            if output not in before:
                raise InputError(
                    f"The shape of '{output}' depends on the data, so it cannot be fed."
                )
            what = f"Feeding '{output}' to '{name}'"
            _check_fit(
                what,
                before[output],
                self.first[name],
                -1 not in self._resources.decoder.inputs[name].shape,
            )
        return {**self.shapes, **{name: before[own].shape for name, own in self._links.items()}}

    def _grows(self, one: Shapes) -> bool:
        return one != self.shapes

    def _plan_steps(self) -> None:
        resources, network = self._resources, self._resources.network
        shapes = self._step_shapes(1, self.first)
        if (grows := self._grows(shapes)) and resources.carried:
            raise InputError(
                "The state that is fed back changes its shape, so the steps cannot go on for ever.",
                "Give their number with --new-tokens, or the state's full size with --shapes.",
            )
        self._check_range(shapes)
        self._stepper = network.runner(
            self.profiles[1], None if grows else resources.shapes, moves=True
        )
        one = two = resources.layouts(self._stepper, shapes, functools.partial(self._values, 1))
        if self.count > 2 and (later := self._step_shapes(2, one)) != shapes:
            self._check_range(later)
            two = resources.layouts(self._stepper, later, functools.partial(self._values, 2))
        self.growth = Growth(one, two)
        if self.growth.moving:
            self._check_growth(list(shapes))

    def _check_range(self, shapes: Shapes) -> None:
        if (network := self._resources.network).has_limits:
            profiles.nearest(self._resources.inputs, network.profiles, {self.profiles[1]: [shapes]})

    def _shape_tensors(self, step: int) -> Shapes:
        """Their values at a step."""
        return {x.name: self.shapes[x.name] for x in self._resources.inputs if x.is_shape_tensor}

    def _check_growth(self, inputs: list[str]) -> None:
        """Memory is sized by the first two steps' pace, so the last must keep to that."""
        resources, step = self._resources, self.count - 1
        before, last = self.growth.shapes(step - 1), self.growth.shapes(step)
        own = {name: last[name] for name in inputs}
        own |= self._shape_tensors(step)
        self._check_range(own)
        moving = [name for name in self._links if not resources.decoder.is_set_once(name)]
        steady = all(before[self._links[name]] == last[name] for name in moving)
        if steady and resources.network.has_limits:  # a provider checks each shape as it comes
            found = resources.layouts(self._stepper, own, functools.partial(self._values, step))
            steady = all(found[name].shape == shape for name, shape in last.items())
        if not steady:
            raise InputError(
                "The state does not grow by the same amount at every step.",
                "Start it at its full size, with --shapes.",
            )

    def _size(self, name: str) -> int:
        return max(each[name].size_bytes for each in (self.first, self.last))

    def _filled(self, name: str, on_host: bool) -> Slot:
        layout = self.first[name]
        key = ("values", name, self._feed.source(name), layout, self.shapes[name], on_host)
        return self._resources.filled(
            key, lambda: layout.pack(self._values(0, name, layout)), on_host
        )

    def _place_tensors(self) -> None:
        resources = self._resources
        for tensor in resources.inputs:
            name = tensor.name
            if name in self._links:
                self._place_state(name)
            elif name in self._linked:
                self._at[name] = self._linked[name].slot
            elif resources.copies(name) and not tensor.on_host:
                size = self.first[name].size_bytes
                self._at[name] = resources.slot(("input", name), size)
                self._uploads.append((self._at[name], self._filled(name, on_host=True), size))
            else:
                self._at[name] = self._filled(name, tensor.on_host)
        for name, tensor in resources.outputs.items():
            needed = name in resources.wanted or name == resources.decoder.chooser
            if name in self._at or not (needed or self._place.is_gpu):
                continue
            if name in self.first:
                own = resources.slot(("output", name), self._size(name), tensor.on_host)
                self._at[name] = self._at[tensor.aliases] if tensor.aliases else own
            elif needed:
                raise InputError(f"The shape of '{name}' depends on the data, so it cannot be fed.")

    def _place_state(self, name: str) -> None:
        resources, output = self._resources, self._links[name]
        size, start = max(self._size(name), self._size(output)), self._linked.get(name)
        written = resources.slot(("state", output, 0), size, is_state=True)
        other = resources.slot(("state", output, 1), size, is_state=True)
        if resources.outputs[output].aliases == name:
            written = other = start.slot if start else written
        self._state[name], self._at[output] = (written, other), written
        self._at[name] = start.slot if start else other
        given = self._feed.source(name) is not None
        is_unread = resources.decoder.may_be_stale(name) or resources.decoder.is_set_once(name)
        if not start and (size := self.first[name].size_bytes) and (given or not is_unread):
            self._resets.append((other, self._filled(name, on_host=True) if given else None, size))

    def _at_step(self, step: int) -> dict[str, Slot]:
        at = dict(self._at)
        for name, (written, other) in self._state.items():
            swaps = step % 2 or self._resources.decoder.is_set_once(name)
            at[name], at[self._links[name]] = (written, other) if swaps else (other, written)
        return at

    def port(self, name: str) -> Port:
        if name in self._links.values():
            state = next(state for state, output in self._links.items() if output == name)
            step = 0 if self._resources.decoder.is_set_once(state) else self.count - 1
            return Port(
                (self.last if step else self.first)[name],
                self._at_step(step)[name] if step else self._at[name],
            )
        return Port(self.last[name], self._at[name])

    def settle(self) -> list[Call]:
        """Take its addresses, and give its calls."""
        resources = self._resources
        self._start = resources.call(self.runner, self.first, self._at)
        self._steps = [self._start] * 2
        if self._has_steps:
            one = self.growth.layouts(1)
            self._steps = [
                resources.call(self._stepper, one, self._at_step(step)) for step in (2, 1)
            ]
        even, odd = self._steps
        self._growing = GrowingCalls(odd, even, self.growth) if self.growth.moving else None
        self._copies_in = [(to.address, own.host.address, n) for to, own, n in self._uploads]
        self._copies_out = [
            (slot.host.address, slot.address, self.last[name].size_bytes)
            for name in self._delivered()
            if resources.copies(name)
            and name not in resources.wanted
            and (slot := self._at[name]).is_on_gpu
        ]
        return [self._start, *self._steps]

    def _delivered(self) -> list[str]:
        """The outputs that a caller would fetch."""
        return [
            x for x in self._resources.outputs if x in self._at and x not in self._links.values()
        ]

    def begin(self) -> None:
        for slot, values, size in self._resets if not self._resources.turn else ():
            if values:
                self._place.copy_in(slot.address, values.host.address, size)
            else:
                self._place.clear(slot.address, size)
        self._upload()

    def _upload(self) -> None:
        for copy in self._copies_in:
            self._place.copy_in(*copy)

    def _download(self) -> None:
        for copy in self._copies_out:
            self._place.copy_out(*copy)

    def _launcher(self, step: int) -> Callable[[], None]:
        if not step:
            return self._start.launch
        if self._growing:
            return functools.partial(self._growing.launch, step)
        return self._steps[step % 2].launch

    def run(self, launcher: Launcher = at_once, until: int | None = None) -> None:
        """All its calls, or the first few."""
        resources, clock = self._resources, time.perf_counter
        for step in range(resources.turn, resources.turn + (until or self.count)):
            if step and self._waits:
                self._before_step(step)
            start = clock()
            launcher(self._launcher(step))
            if self._waits:
                self.launches_s[step] = clock() - start
                self._after_step(step)
                self.times[step] = clock()
        resources.turn += resources.carried

    def _before_step(self, step: int) -> None:
        self._upload()

    def _after_step(self, step: int) -> None:
        self._download()
        self._place.wait()

    def end(self) -> None:
        if not self._waits:
            self._download()

    def typical_call(self) -> tuple[Runner, Callable[[], None]]:
        """Run up to its middle step or its only call, and give what repeats that."""
        step = self.count // 2 if self._has_steps else 0
        self._resources.turn = 0
        self.begin()
        self.run(until=step + 1)
        self._place.wait()
        if step and self._growing:
            return self._stepper, self._stepper.launch
        (call := self._steps[step % 2] if step else self._start).bind()
        return call.runner, call.launch

    def results(self) -> dict[str, Array]:
        """Of the request that has just ended."""
        resources = self._resources
        ports = {name: self.port(name) for name in resources.outputs if name in self._at}
        if resources.carried and resources.turn > 1:
            at = self._at_step(resources.turn - 1)
            ports = {name: Port(port.layout, at[name]) for name, port in ports.items()}
        found = (
            self._stepper if self.count > 1 or resources.turn > 1 else self.runner
        ).own_outputs()
        for name, (layout, slot) in ports.items():
            if slot.is_on_gpu:
                self._place.copy_out(slot.host.address, slot.address, layout.size_bytes)
                self._place.wait()
            found[name] = dtypes.portable(layout.unpack(slot.host.bytes), layout.dtype)
        return {name: found[name] for name in resources.outputs}

    @property
    def state_bytes(self) -> int:
        return sum(self.port(name).layout.size_bytes for name in set(self._links.values()))


def _check_fit(what: str, given: Layout, taken: Layout, same_shape: bool) -> None:
    fits = given.shape == taken.shape if same_shape else len(given.shape) == len(taken.shape)
    if given.dtype != taken.dtype or not fits:
        ours, theirs = (f"{x.dtype} {format_shape(x.shape)}" for x in (given, taken))
        raise InputError(f"{what} does not fit: the output is {ours}, and the input {theirs}.")
    if given != taken and not (is_dense(given) and is_dense(taken)):
        raise InputError(
            f"{what} does not fit: the two have different formats in memory.",
            "Build both with the same --output-formats and --input-formats.",
        )
