"""Benchmark TensorRT engines and catch regressions. Only the names exported here are public."""

import importlib
from typing import TYPE_CHECKING, Any

from trtbench.errors import InputError, MachineError, TrtbenchError, WrongOutputs
from trtbench.version import __version__

if TYPE_CHECKING:
    from trtbench.plan.build import Built, build
    from trtbench.plan.capacity import capacity
    from trtbench.plan.compare import compare
    from trtbench.plan.inspection import inspect
    from trtbench.plan.load import load
    from trtbench.plan.run import run
    from trtbench.spec.build_settings import BuildSettings
    from trtbench.spec.check_settings import CompareSettings, Limits, Tolerance
    from trtbench.spec.context_settings import ContextSettings
    from trtbench.spec.description import Inspection
    from trtbench.spec.load_settings import LoadSettings
    from trtbench.spec.result import Comparison, Result, Run, Summary
    from trtbench.spec.settings import RunSettings
    from trtbench.suites import suite

__all__ = [
    "BuildSettings",
    "Built",
    "CompareSettings",
    "Comparison",
    "ContextSettings",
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
    "WrongOutputs",
    "__version__",
    "build",
    "capacity",
    "compare",
    "inspect",
    "load",
    "run",
    "suite",
]

_HOMES = {name: f"plan.{name}" for name in ("load", "compare", "run", "capacity", "build")}
_HOMES |= {"inspect": "plan.inspection", "suite": "suites", "Built": "plan.build"}
_HOMES |= dict.fromkeys(("Comparison", "Result", "Run", "Summary"), "spec.result")
_HOMES |= dict.fromkeys(("CompareSettings", "Limits", "Tolerance"), "spec.check_settings")
_HOMES |= {"BuildSettings": "spec.build_settings", "ContextSettings": "spec.context_settings"}
_HOMES |= {"LoadSettings": "spec.load_settings", "Inspection": "spec.description"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and the workers do not pay for the whole API."""
    if name not in __all__:
        raise AttributeError(f"module 'trtbench' has no attribute '{name}'")
    return getattr(importlib.import_module(f"trtbench.{_HOMES.get(name, 'spec.settings')}"), name)


def __dir__() -> list[str]:
    return __all__
