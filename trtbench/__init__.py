"""Benchmark TensorRT engines and catch regressions. Only the names exported here are public."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from trtbench.errors import InputError, MachineError, TrtbenchError, WrongOutputs
from trtbench.version import __version__

if TYPE_CHECKING:
    from trtbench.build_command import Built, build
    from trtbench.capacity.command import capacity
    from trtbench.compare.command import compare
    from trtbench.compare.stored import load
    from trtbench.debug.command import debug
    from trtbench.inspect.command import inspect
    from trtbench.run.command import run
    from trtbench.spec.build_settings import BuildSettings
    from trtbench.spec.check_settings import CompareSettings, Limits, Tolerance
    from trtbench.spec.context_settings import ContextSettings
    from trtbench.spec.description import Inspection
    from trtbench.spec.diagnosis import Diagnosis
    from trtbench.spec.result import Comparison, Result, Run, Summary
    from trtbench.spec.settings import RunSettings
    from trtbench.spec.traffic_settings import LoadSettings
    from trtbench.spec.tune_settings import TuneSettings
    from trtbench.spec.tuning import Candidate, Tuning
    from trtbench.suite.command import suite
    from trtbench.tune.command import tune

__all__ = [
    "BuildSettings",
    "Built",
    "Candidate",
    "CompareSettings",
    "Comparison",
    "ContextSettings",
    "Diagnosis",
    "InputError",
    "Inspection",
    "Limits",
    "LoadSettings",
    "MachineError",
    "Result",
    "Run",
    "RunSettings",
    "Summary",
    "Tolerance",
    "TrtbenchError",
    "TuneSettings",
    "Tuning",
    "WrongOutputs",
    "__version__",
    "build",
    "capacity",
    "compare",
    "debug",
    "inspect",
    "load",
    "run",
    "suite",
    "tune",
]

_HOMES = {
    "build_command": ("Built", "build"),
    "capacity.command": ("capacity",),
    "compare.command": ("compare",),
    "compare.stored": ("load",),
    "debug.command": ("debug",),
    "inspect.command": ("inspect",),
    "run.command": ("run",),
    "spec.build_settings": ("BuildSettings",),
    "spec.check_settings": ("CompareSettings", "Limits", "Tolerance"),
    "spec.context_settings": ("ContextSettings",),
    "spec.description": ("Inspection",),
    "spec.diagnosis": ("Diagnosis",),
    "spec.result": ("Comparison", "Result", "Run", "Summary"),
    "spec.settings": ("RunSettings",),
    "spec.traffic_settings": ("LoadSettings",),
    "spec.tune_settings": ("TuneSettings",),
    "spec.tuning": ("Candidate", "Tuning"),
    "suite.command": ("suite",),
    "tune.command": ("tune",),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and the workers do not pay for the whole API."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"trtbench.{module}"), name)
    raise AttributeError(f"module 'trtbench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    """This package, in which a public function wins over the folder of the same name.

    Python sets `trtbench.compare` to the folder when that is first imported. This declines it.
    """

    def __setattr__(self, name: str, value: object) -> None:
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
