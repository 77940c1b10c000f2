"""What the worker needs from a loaded model, whichever runtime is behind it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from trtbench.files.dtypes import Array
from trtbench.spec.result import Layer, LayerProfile, Run

if TYPE_CHECKING:  # a model on the CPU does without CUDA's bindings
    from trtbench.runtime.lane import Lane


class Model(Protocol):
    @property
    def lanes(self) -> Sequence["Lane"]:
        """One for each stream. A model on the CPU has none."""

    @property
    def allocates_per_inference(self) -> bool:
        """Whether counting its memory would disturb its timing."""

    def describe(self) -> Run:
        """All of the run that loading reveals."""

    def request(self) -> None:
        """One whole inference, waited for."""

    def outputs(self) -> dict[str, Array]: ...

    def memory_bytes(self) -> dict[str, int]:
        """Call it only after the timing."""

    def layers(self, iterations: int) -> tuple[list[Layer], LayerProfile]:
        """Call it last: it may leave a profiler attached."""
