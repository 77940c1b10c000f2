"""What a plan needs from wherever its trials run."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from trtbench.measure.progress import Progress
from trtbench.spec.description import Contents, Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.trial import Record, Round

if TYPE_CHECKING:
    from trtbench.measure.job import Pool


class Executor(Protocol):
    progress: Progress

    def gpus(self) -> "Pool":
        """Those of its machine, for cases that are to be spread over them."""

    def run(self, round: Round) -> list[Record]:
        """One record for each trial, in their order."""

    def run_wave(self, rounds: Sequence[Round]) -> list[list[Record]]:
        """The records of as many of the first rounds as can share the GPU, and at least one."""

    def contents(self, engine: Path, settings: RunSettings) -> Contents: ...

    def tensors(self, model: Path, settings: RunSettings) -> list[Tensor]:
        """Those of an ONNX model have no profiles."""

    def will_use(self, model: Path, settings: RunSettings) -> None:
        """What is built for it is kept until `has_used` has been called as often as this."""

    def has_used(self, model: Path, settings: RunSettings) -> None: ...
