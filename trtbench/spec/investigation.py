"""What passes between `debug`, the worker that holds the model, and those that try engines."""

from dataclasses import dataclass
from typing import Literal

from .diagnosis import Diagnosis
from .problem import Problem
from .settings import RunSettings

TrialStage = Literal["open", "build", "launch"]  # `open` finds TensorRT, and checks the flags


@dataclass(frozen=True, kw_only=True)
class DebugTask:
    """What the user asked of `debug`."""

    model: str  # the ONNX file
    settings: RunSettings  # how to build it, its samples, and how to judge its outputs
    against: str | None = None  # another model to be the reference
    engine: str | None = None  # where to write the engine that is right
    save_onnx: str | None = None  # where to write its model
    reproducer: str | None = None  # where to write the smallest model that fails

    @property
    def reproducer_inputs(self) -> str:
        return f"{(self.reproducer or '').removesuffix('.onnx')}.inputs.npz"


@dataclass(frozen=True, kw_only=True)
class Launch:
    """One sample that an engine is to run, several times."""

    profile: int  # that holds its shapes
    inputs: str  # the .npz file of its inputs
    outputs: str  # the file for the first launch's outputs
    other_outputs: str  # and for those of the launch that is least like it, if any differs


@dataclass(frozen=True, kw_only=True)
class EngineTrial:
    """An engine that is to be built and launched, in a worker that may not survive that."""

    model: str  # the ONNX file, whose types the engine takes
    engine: str  # the plan's file
    settings: RunSettings  # with every profile spelled out
    is_built: bool = False  # the plan is there from an earlier trial
    launches: tuple[Launch, ...] = ()  # with none, it needs no GPU on TensorRT-RTX
    is_long: bool = False  # whether to launch it many times


@dataclass(frozen=True, kw_only=True)
class TrialFailure:
    """How a trial ended, if not well."""

    stage: TrialStage  # in which it did
    problem: Problem  # an error, a crash or a time-out


@dataclass(frozen=True, kw_only=True)
class TimingPair:
    """The two engines whose times give a repair's cost."""

    faulty: str  # a plan's file
    repaired: str  # likewise
    inputs: str  # the .npz file of a sample that both take


@dataclass(frozen=True, kw_only=True)
class Step:
    """Where a search stands, and what it needs in order to go on."""

    doing: str = ""  # its words in the progress
    is_stage: bool = False  # those deserve a line in a log
    diagnosis: Diagnosis | None = None  # the best so far, if that has changed
    trial: EngineTrial | None = None  # what it needs tried
    is_last: bool = False  # the search is over
    timing: TimingPair | None = None  # in the last step, if an engine was repaired
