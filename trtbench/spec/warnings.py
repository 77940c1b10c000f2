"""Every warning's code. Codes are stable, and docs/troubleshooting.md says what each means."""

from dataclasses import dataclass
from typing import Literal, Protocol

# fmt: off
Code = Literal[
    # The measurement
    "launch-bound", "copy-bound", "throttled", "shared-gpu", "unsettled", "stream-not-held",
    "graph-fallback", "layers-from-profiler", "host-layer-times", "cpu-fallback", "no-nvtx-ranges",
    "instrument-failed", "overloaded", "loop-late", "state-copied", "trace-cut",
    "detailed-engine", "no-roofs", "graph-trial-failed", "no-turns", "shapes-take-memory",
    "trace-spread", "trace-bursts",
    # Several GPUs
    "mixed-gpus", "shared-cores", "node-refused", "node-lost",
    # The model and its inputs
    "non-finite-outputs", "shapes-guessed", "inputs-generated", "data-dependent-work", "unwrapped",
    "not-loaded", "tensorrt", "outputs-meaningless", "inputs-not-advanced", "unchecked",
    "check-failed", "ids-not-covered", "batch-unknown", "not-buildable", "accuracy-on-noise",
    "outputs-not-judged", "little-quantised",
    # Flags and files
    "no-effect", "cache-rebuilt", "cache-not-saved", "log-not-saved", "journal-not-saved",
    "resumed", "resumed-build", "baseline-kept",
    "baseline-shrunk", "log-start-missing", "log-incomplete", "quoted-run", "trtexec-error",
    # Comparisons
    "assumed-noise", "latency-regressed", "engine-memory-regressed", "loaded-in-turn",
    "single-build", "history-stepped", "history-outlier", "history-creep", "no-baseline",
    "case-left-out", "base-outputs-wrong", "resolution-not-reached", "layers-not-compared",
]
# fmt: on


class Warn(Protocol):
    """A function that gives the user a warning."""

    def __call__(self, code: Code, message: str, flag: str | None = None) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Notice:
    """A warning."""

    # Its type is not Code, since a later release's results may hold others.
    code: str  #: stable across releases
    message: str = ""  #: what it means and what to do
    flag: str | None = None  #: the one that would give a guessed size, other than the batch's


def notice(code: Code, message: str, flag: str | None = None) -> Notice:
    return Notice(code=code, message=message, flag=flag)
