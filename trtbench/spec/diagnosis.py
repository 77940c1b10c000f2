"""What `debug` found. These dataclasses are a part of the result file, key for key."""

from dataclasses import dataclass, field
from typing import Literal

Cause = Literal["none", "overflow", "underflow", "rounding", "compiler", "unstable", "build"]
ErrorSource = Literal["simulation", "engine", "repair"]


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A node that explains a fault."""

    name: str  # as in the model's file
    operator: str  # such as `MatMul`
    module: str | None = None  # the innermost one that holds it
    evidence: str | None = None  # what was seen there


@dataclass(frozen=True, kw_only=True)
class NodeError:
    """The error of one node's result, on one sample."""

    of: ErrorSource  #: the model as simulated, its engine, or the repaired model as simulated
    position: int  #: the node's, in the model's order
    node: str  # its name
    error: float | None = None  #: a share of the tensor's size. Absent for NaN or infinity


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """Why a model's engine is wrong or does not build, and what mends it."""

    model: str  # as the user named it
    cause: Cause  # of the fault
    nodes: list[str] = field(default_factory=list)  #: those that explain it, the likeliest first
    repaired: bool = False  # whether a changed model passes on every sample
    builds: int = 0  #: how many engines were built, or failed to be
    summary: str  #: the cause, in words
    simulated: bool = False  #: no engine was built, and all ran on the CPU
    suspects: list[Suspect] = field(default_factory=list)  #: more about the `nodes`
    repair: str | None = None  #: what mends it, in words
    fp32_nodes: list[str] = field(default_factory=list)  #: those that the repair takes out of FP16
    rescaled_nodes: list[str] = field(default_factory=list)  #: products that it scales down
    extra_outputs: list[str] = field(default_factory=list)  #: tensors that it makes outputs
    unseen_samples: int = 0  #: how many confirmed the repair, of those that the search did not see
    time_ratio: float | None = None  #: the repaired engine's GPU time over the faulty one's
    time_interval: tuple[float, float] | None = None  # bounds that ratio
    notes: list[str] = field(default_factory=list)  #: what was left out, and what to do next
    files: list[str] = field(default_factory=list)  #: those that were written
    errors: list[NodeError] = field(default_factory=list)  #: along the network, thinned if long
    interrupted: bool | None = None  #: this is the best answer that it had by then

    @property
    def passes(self) -> bool:
        return self.cause == "none" or self.repaired
