"""Steps whose shapes grow, as a decoder's do while its cache fills."""

from collections import defaultdict

from trtbench.spec.shapes import Shape, Shapes
from trtbench.worker.runtime.calls import Call
from trtbench.worker.runtime.layout import Layout, Layouts


class Growth:
    """How shapes change from step to step. `one` and `two` are the layouts of those steps."""

    def __init__(self, one: Layouts, two: Layouts) -> None:
        self._one = one
        # The tensors that grow, by their first shape and what each step adds to it. Like tensors
        # share the arithmetic, since there may be hundreds in each step.
        self.moving: defaultdict[tuple[Shape, Shape], list[str]] = defaultdict(list)
        for name, layout in one.items():
            later = two[name].shape
            if later != layout.shape:
                sizes = zip(layout.shape, later, strict=True)
                pace = tuple(after - before for before, after in sizes)
                self.moving[layout.shape, pace].append(name)

    def layouts(self, step: int) -> dict[str, Layout]:
        layouts = dict(self._one)
        for (first, pace), names in self.moving.items():
            for name in names:
                layouts[name] = Layout(layouts[name].dtype, _at_step(first, pace, step))
        return layouts

    def shapes(self, step: int) -> Shapes:
        return {name: layout.shape for name, layout in self.layouts(step).items()}


def _at_step(shape: Shape, pace: Shape, step: int) -> Shape:
    return tuple([size + by * (step - 1) for size, by in zip(shape, pace, strict=True)])


class GrowingCalls:
    """Steps that must be launched in order. `odd` and `even` differ only in where the state is."""

    def __init__(self, odd: Call, even: Call, growth: Growth) -> None:
        self._odd = odd
        self._runner = odd.runner
        shaped = {name for name in odd.addresses if name in odd.runner.shaped}
        self._moving = [(*key, shaped.intersection(names)) for key, names in growth.moving.items()]
        swapped = [name for name in odd.addresses if odd.addresses[name] != even.addresses[name]]
        self._addresses = []  # for the even steps, and for the odd
        for call in (even, odd):
            self._addresses.append([(name, call.addresses[name]) for name in swapped])

    def launch(self, step: int) -> None:
        runner = self._runner
        if step == 1:
            runner.bound = None
            self._odd.bind()
        else:
            set_shape = runner.set_shape
            set_address = runner.set_address
            for first, pace, names in self._moving:
                shape = _at_step(first, pace, step)
                for name in names:
                    set_shape(name, shape)
            for name, address in self._addresses[step % 2]:
                set_address(name, address)
        runner.bound = None
        runner.launch()
