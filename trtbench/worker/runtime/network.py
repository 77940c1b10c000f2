"""A model that is told its shapes and its memory call by call, as a decoder or a stage is."""

import abc
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from trtbench.files.dtypes import Array
from trtbench.spec.description import Tensor
from trtbench.spec.result import Layer, LayerProfile, Run
from trtbench.spec.shapes import Shape, Shapes
from trtbench.worker.runtime.layout import Layout

if TYPE_CHECKING:
    from trtbench.worker.cuda.stream_hold import StreamHold

Values = Callable[[str, Layout], Array]  # an input's values, for a runtime that has to run on them


class Runner(abc.ABC):
    """One execution context. It must be told the shapes of the tensors that are `shaped`.

    `bound` is for its caller, to note what it was last told.
    """

    shaped: Collection[str]
    bound: object = None
    set_shape: Callable[[str, Shape], object]
    set_address: Callable[[str, int], object]

    @abc.abstractmethod
    def layouts(self, shapes: Shapes, values: Values) -> dict[str, Layout]:
        """Of every input, and of every output whose shape does not depend on the data."""

    @abc.abstractmethod
    def launch(self) -> None:
        """Queue one inference. On the CPU this waits for it."""

    @abc.abstractmethod
    def own_outputs(self) -> dict[str, Array]:
        """Those that were given no address, once the last launch has ended."""

    def captured(self) -> Callable[[], None]:
        """What repeats the last launch as a graph. It raises MachineError if there can be none."""
        return self.launch

    @abc.abstractmethod
    def layers(
        self, launch: Callable[[], None], iterations: int, hold: "StreamHold | None"
    ) -> tuple[list[Layer], LayerProfile]:
        """Of the last launch, which `launch` repeats."""


class Network(abc.ABC):
    """Its inputs have their ranges once it knows what to `expect`.

    Without `has_limits`, it runs shapes outside them too. `allocations` counts the times that it
    has called on Python for memory.
    """

    tensors: list[Tensor]
    profiles = 1
    has_limits = True
    allocations = 0

    def expect(self, linked: Sequence[Shapes]) -> None:  # noqa: B027
        """The shapes that earlier stages give it, for each sample."""

    @abc.abstractmethod
    def runner(self, profile: int, shapes: int | None, moves: bool) -> Runner:
        """One for this many `shapes`, or for ever new ones. If it `moves`, its addresses change."""

    @abc.abstractmethod
    def describe(self) -> Run:
        """Its library, its method and the times of its start."""

    def keep_compiled(self) -> None:  # noqa: B027
        """Save the kernels that it has needed, for the next process."""

    def memory_bytes(self) -> dict[str, int]:
        return {}
