"""Every warning's code. Codes are stable, and docs/reference.md is made from their comments."""

from dataclasses import dataclass
from typing import Literal, Protocol

Code = Literal[
    # The measurement
    "launch-bound",  # The host's launches, and not the GPU, set the pace.
    "copy-bound",  # A copy takes longer than the GPU's work.
    "state-copied",  # Tensors that look like a cache are copied in every request.
    "detailed-engine",  # The engine holds its layers' details, which slow its launches.
    "throttled",  # Power or heat lowered the clocks.
    "shared-gpu",  # Another process had the GPU open.
    "no-turns",  # The lock by which commands take turns could not be made.
    "unsettled",  # The times were still drifting.
    "stream-not-held",  # The stream could not be held, so there is no GPU time.
    "graph-fallback",  # The CUDA graph could not be captured, and the run has none.
    "graph-trial-failed",  # A launch-bound run tried a graph, and could not capture it.
    "instrument-failed",  # An optional instrument failed, and its figures are absent.
    "layers-from-profiler",  # CUPTI could not be used, so the layers' times are inflated.
    "host-layer-times",  # The layers' times are ONNX Runtime's, from the host's clock.
    "no-roofs",  # The card's peak rates could not be measured.
    "cpu-fallback",  # A provider left some nodes to the CPU.
    "no-nvtx-ranges",  # The nvtx package is missing.
    "shapes-take-memory",  # The runtime keeps over 256 MiB for a growing cache's lengths.
    # Traffic
    "overloaded",  # The model cannot hold the rate.
    "loop-late",  # trtbench's own loop caused part of the latency.
    "batch-unknown",  # No axis is known to be a batch, so an inference counts as a request.
    "trace-cut",  # The end of a trace was left out.
    "trace-spread",  # Requests were placed at random within a trace's coarse stamps.
    "trace-bursts",  # Requests that share a stamp were replayed as bursts.
    # Several GPUs
    "mixed-gpus",  # A case took whichever of several kinds of GPU was free.
    "shared-cores",  # Cases ran at once on a host with fewer cores than GPUs.
    "node-refused",  # A Ray node could not be used.
    "node-lost",  # A Ray node died.
    # The model and its inputs
    "shapes-guessed",  # A dynamic dimension had no size, so one was guessed.
    "inputs-generated",  # A model that failed had random inputs.
    "long-bucket",  # A model that failed had padding past its longest request.
    "data-dependent-work",  # Random inputs set the amount of work.
    "inputs-not-advanced",  # Every step of a decoder gets the same values of an input.
    "unwrapped",  # The plan was taken out of another file.
    "not-loaded",  # Only the engine's header was read.
    "not-buildable",  # TensorRT would refuse this ONNX model.
    "tensorrt",  # One of TensorRT's own first five warnings.
    # Its outputs
    "non-finite-outputs",  # The outputs hold NaN or infinity.
    "outputs-unstable",  # The outputs differ from launch to launch.
    "outputs-meaningless",  # The engine has invented ranges or zeroed weights.
    "unchecked",  # The build could not be checked against its model.
    "padding-unchecked",  # No sample could run unpadded, to show what padding changes.
    "export-unchecked",  # A module's export could not be checked against it.
    "check-failed",  # The trtexec command wrote an engine that failed its check.
    "ids-not-covered",  # The check tried only 0 and 1 for an integer input.
    "accuracy-on-noise",  # A task metric judged generated inputs.
    "outputs-not-judged",  # No task metric read an output.
    "little-quantised",  # Under half of the weights were quantised.
    # Flags and files
    "no-effect",  # A flag did nothing, or a later value replaced it.
    "cache-rebuilt",  # A cache was stale or damaged.
    "cache-not-saved",  # A cache could not be written.
    "log-not-saved",  # The log file could not be written to its end.
    "journal-not-saved",  # The journal could not be written, so --resume will not work.
    "resumed",  # Rounds of an earlier try were reused.
    "resumed-build",  # The model was built again, and builds can differ in speed.
    "baseline-kept",  # Saving left the baseline, or some of its cases, as they were.
    "baseline-shrunk",  # Saving dropped cases that have left the suite.
    "log-start-missing",  # A trtexec log lacks its start.
    "log-incomplete",  # Part of a trtexec log could not be read.
    "trtexec-error",  # A trtexec log holds an error, though it passed.
    "quoted-run",  # The run is quoted in a document, in a folder of results.
    # Comparisons
    "assumed-noise",  # There were too few results to measure the noise.
    "latency-regressed",  # The latency got worse while the GPU time held.
    "engine-memory-regressed",  # The engine's own memory grew, though the total held.
    "base-outputs-wrong",  # The base disagrees with its ONNX model, and the new side does not.
    "loaded-in-turn",  # The engines did not fit on the GPU together.
    "single-build",  # The interval leaves out how classic TensorRT's builds differ.
    "resolution-not-reached",  # The resolution would take over 1,000 rounds.
    "layers-not-compared",  # Only jobs that the history leaves out have layers' times.
    "history-stepped",  # Past results moved to a new level.
    "history-outlier",  # An odd past result was left out.
    "history-creep",  # Past results are slowly getting worse.
    "no-baseline",  # A case has no base, and so no verdict.
    "case-left-out",  # A case of the base was not compared.
]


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
