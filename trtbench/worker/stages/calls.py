"""Telling a runner its shapes and addresses, for one call or for a row of growing ones."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from trtbench.spec.shapes import Shape, Shapes
from trtbench.worker.runtime.layout import Layout
from trtbench.worker.runtime.network import Runner

Layouts = Mapping[str, Layout]


class Call:
    """`launch` queues it: by `enqueue`, or by a graph once it has one."""

    def __init__(self, runner: Runner, layouts: Layouts, addresses: Mapping[str, int]) -> None:
        self.runner, self.addresses = runner, addresses
        self._shapes = {name: layouts[name].shape for name in addresses if name in runner.shaped}
        self.launch: Callable[[], None] = self.enqueue

    @property
    def identity(self) -> object:
        return self.runner, *self._shapes.values(), *self.addresses.items()

    def bind(self) -> None:
        runner, before = self.runner, self.runner.bound
        if not isinstance(before, Call) or before._shapes != self._shapes:
            for name, shape in self._shapes.items():
                runner.set_shape(name, shape)
        for name, address in self.addresses.items():
            runner.set_address(name, address)
        runner.bound = self

    def enqueue(self) -> None:
        if self.runner.bound is not self:
            self.bind()
        self.runner.launch()


class Growth:
    """How shapes change from step to step. `one` and `two` are the layouts of those steps."""

    def __init__(self, one: Layouts, two: Layouts) -> None:
        self._one = one
        # Like tensors share the arithmetic, since there may be hundreds in each step.
        self.moving: defaultdict[tuple[Shape, Shape], list[str]] = defaultdict(list)
        for name, layout in one.items():
            if (later := two[name].shape) != layout.shape:
                pace = tuple(b - a for a, b in zip(layout.shape, later, strict=True))
                self.moving[layout.shape, pace].append(name)

    def layouts(self, step: int) -> dict[str, Layout]:
        moved = {
            name: Layout(self._one[name].dtype, at_step(*key, step))
            for key, names in self.moving.items()
            for name in names
        }
        return {**self._one, **moved}

    def shapes(self, step: int) -> Shapes:
        return {name: layout.shape for name, layout in self.layouts(step).items()}


def at_step(shape: Shape, pace: Shape, step: int) -> Shape:
    return tuple([size + by * (step - 1) for size, by in zip(shape, pace, strict=True)])


class GrowingCalls:
    """Steps that must be launched in order. `odd` and `even` differ only in where the state is."""

    def __init__(self, odd: Call, even: Call, growth: Growth) -> None:
        self._odd, self._runner = odd, odd.runner
        told = {name for name in odd.addresses if name in odd.runner.shaped}
        self._moving = [(*key, told.intersection(names)) for key, names in growth.moving.items()]
        swapped = [
            name for name, address in odd.addresses.items() if address != even.addresses[name]
        ]
        self._addresses = [[(name, own.addresses[name]) for name in swapped] for own in (even, odd)]

    def launch(self, step: int) -> None:
        runner = self._runner
        if step == 1:
            runner.bound = None
            self._odd.bind()
        else:
            set_shape, set_address = runner.set_shape, runner.set_address
            for first, pace, names in self._moving:
                shape = at_step(first, pace, step)
                for name in names:
                    set_shape(name, shape)
            for name, address in self._addresses[step % 2]:
                set_address(name, address)
        runner.bound = None
        runner.launch()


def is_dense(layout: Layout) -> bool:
    packed = tuple(math.prod(layout.shape[axis + 1 :]) for axis in range(len(layout.shape)))
    return layout.vector_axis is None and layout.strides in (None, packed)
