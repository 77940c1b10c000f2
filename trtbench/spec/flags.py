"""Every flag that sets a setting. Both the command line and suite files are read by this table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trtbench.errors import InputError
from trtbench.spec.shapes import parse_choices, parse_shapes
from trtbench.units import (
    parse_bytes,
    parse_float,
    parse_fraction,
    parse_int,
    parse_ms,
    parse_rate,
    parse_seconds,
)


@dataclass(frozen=True)
class Flag:
    """`field` is the setting's dotted path. A switch has no `metavar`, and sets its `value`.

    The parsed values of a flag that `repeats` make a list, and are joined if each is a list.
    """

    name: str
    field: str
    help: str
    metavar: str | None = None
    parse: Callable[[str], Any] = str
    value: bool = True
    repeats: bool = False

    @property
    def is_path(self) -> bool:
        return self.metavar in ("FILE", "DIR", "LIB")


Typed = Mapping[Flag, Sequence[str]]  # the texts that each flag was given; none for a switch


def _words(text: str) -> list[str]:
    return [word.strip().lower() for word in text.split(",")]


def _word(text: str) -> str:
    return text.strip().lower()


def _counts(text: str) -> list[int]:
    return [parse_int(word) for word in _words(text)]


def _profiles(text: str) -> list[int] | list[str]:
    return ["all"] if _word(text) == "all" else _counts(text)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"'{text}' is not KEY=VALUE.")
    return key.strip(), value


# fmt: off
WORKLOAD = (
    Flag("--shapes", "shapes", "Input shapes: x:1x3x224x224,mask:1x128. Left out, the profile's "
         "opt. Alternatives sweep: ids:1/8x128/512.", "SHAPES", parse_choices, repeats=True),
    Flag("--batch", "batch", "The leading dynamic dimension. A list sweeps.", "N,...", _counts,
         repeats=True),
    Flag("--opt-profile", "opt_profile", "Optimisation profile; 'all' sweeps. Default: the one "
         "that fits best.", "N|all", _profiles, repeats=True),
    Flag("--input", "inputs", "NAME=file.npy, NAME=raw.bin, NAME=1.5, NAME=0..100, or all.npz. "
         "Default: seeded random values.", "NAME=VALUE", repeats=True),
    Flag("--seed", "seed", "Seed of the random inputs. Default: 0.", "N", parse_int),
    Flag("--cuda-graph", "cuda_graph", "Capture the inference in a CUDA graph."),
    Flag("--require-graph", "require_graph", "The same, but fail if it cannot be captured."),
    Flag("--no-transfers", "transfers", "Leave out the copies to and from the GPU.", value=False),
    Flag("--streams", "streams", "Contexts running at once. A list sweeps.", "N,...", _counts,
         repeats=True),
)

ONE_SHAPE = (
    replace(WORKLOAD[0], help="Build for just these shapes: x:1x3x224x224,mask:1x128."),
    replace(WORKLOAD[1], help="Build for just this batch size.", metavar="N"),
)

MEASURING = (
    Flag("--warmup", "warmup_s", "Default: until times settle.", "TIME", parse_seconds),
    Flag("--duration", "duration_s", "Measuring time, shared among the passes. Default: until the "
         "median is known well.", "TIME", parse_seconds),
    Flag("--iterations", "iterations", "Samples in each pass.", "N", parse_int),
    Flag("--rounds", "rounds", "Fresh processes; several give intervals. Default: 1, or 10 to "
         "compare engines.", "N", parse_int),
    Flag("--layers", "layers", "Time each layer, in a pass of its own."),
    Flag("--layer-method", "layer_method", "cupti or profiler. Default: cupti if installed.",
         "NAME", _word),
)

LIMITS = (
    Flag("--max-gpu-time", "limits.gpu_ms", "Median GPU time, as 2ms.", "TIME", parse_ms),
    Flag("--max-latency", "limits.latency_ms", "Median latency.", "TIME", parse_ms),
    Flag("--max-p99", "limits.p99_ms", "99th percentile of latency.", "TIME", parse_ms),
    Flag("--min-throughput", "limits.throughput_per_s", "Inferences a second, as 1000/s.",
         "RATE", parse_rate),
    Flag("--max-memory", "limits.memory_bytes", "The process's GPU memory, as 2GiB.",
         "SIZE", parse_bytes),
)

OUTPUTS = (
    Flag("--save-outputs", "save_outputs", "Write the outputs to an .npz file.", "FILE"),
    Flag("--expect", "expect", "Exit 1 unless the outputs match this .npz file.", "FILE"),
)

TOLERANCE = (
    Flag("--atol", "tolerance.atol", "Absolute error allowed. Default: by each output's scale.",
         "X", parse_float),
    Flag("--rtol", "tolerance.rtol", "Relative error allowed. Default: 0.01.", "X", parse_float),
    Flag("--min-cosine", "tolerance.min_cosine", "Least cosine similarity.", "X", parse_float),
)

RUNTIME = (
    Flag("--runtime", "runtime", "tensorrt, rtx, lean or dispatch. Default: what the engine needs, "
         "or for a build the first installed.", "NAME", _word),
    Flag("--device", "device", "GPU index. Default: 0.", "N", parse_int),
    Flag("--plugin", "plugins", "Load a plugin library. May repeat.", "LIB", repeats=True),
    Flag("--timeout", "timeout_s", "Stop a worker process after this long.", "TIME", parse_seconds),
    Flag("--log-level", "log_level", "Show TensorRT's log: error, warning, info or verbose.",
         "LEVEL", _word),
    Flag("--log-file", "log_file", "Write that log here, verbose by default.", "FILE"),
)

ENGINE_FILE = (
    Flag("--pick", "pick", "Which plan, in a file that holds several.", "NAME|N"),
    Flag("--allow-host-code", "allow_host_code", "Trust code that is inside the engine."),
)

RUNTIME_CACHE = (
    Flag("--runtime-cache", "runtime_cache", "TensorRT-RTX's kernel cache. Default: in your cache "
         "folder.", "FILE"),
    Flag("--no-runtime-cache", "use_runtime_cache", "Compile its kernels afresh.", value=False),
)

PROVIDER = (
    Flag("--provider", "provider", "Run the ONNX model with ONNX Runtime: cpu, cuda, tensorrt or "
         "tensorrt-rtx.", "NAME", _word),
    Flag("--provider-option", "provider_options", "Pass an option to the provider. May repeat.",
         "KEY=VALUE", _pair, repeats=True),
)

BUILDING = (
    Flag("--min-shapes", "build.min_shapes", "Smallest shapes. Repeat the shape flags for more "
         "profiles.", "SHAPES", parse_shapes, repeats=True),
    Flag("--opt-shapes", "build.opt_shapes", "Shapes to tune for.", "SHAPES", parse_shapes,
         repeats=True),
    Flag("--max-shapes", "build.max_shapes", "Largest shapes.", "SHAPES", parse_shapes,
         repeats=True),
    Flag("--precision", "build.precision", "Allow fp16, bf16, fp8, int8 or int4 (TensorRT 10 and "
         "earlier).", "TYPE,...", _words, repeats=True),
    Flag("--strongly-typed", "build.strongly_typed", "Take each type from the model, as TensorRT "
         "11 and TensorRT-RTX always do."),
    Flag("--no-tf32", "build.tf32", "Keep FP32 arithmetic exact. TensorRT-RTX ignores it.",
         value=False),
    Flag("--workspace", "build.workspace_bytes", "Workspace limit, as 2GiB.", "SIZE", parse_bytes),
    Flag("--shared-memory", "build.shared_memory_bytes", "Shared memory limit for a kernel.",
         "SIZE", parse_bytes),
    Flag("--opt-level", "build.opt_level", "Builder effort, 0 to 5.", "N", parse_int),
    Flag("--max-aux-streams", "build.max_aux_streams", "Streams for parallel branches.", "N",
         parse_int),
    Flag("--no-layer-details", "build.layer_details", "Keep layer types and ONNX nodes out of the "
         "engine.", value=False),
    Flag("--allow-weight-streaming", "build.allow_weight_streaming", "Needed for --weight-budget."),
    Flag("--version-compatible", "build.version_compatible", "Needed for the lean and dispatch "
         "runtimes."),
    Flag("--mark-debug", "build.mark_debug", "A tensor for --debug-tensors, or 'unfused'. May "
         "repeat.", "NAME", repeats=True),
    Flag("--timing-cache", "build.timing_cache", "TensorRT's timing cache. Default: in your cache "
         "folder.", "FILE"),
    Flag("--no-timing-cache", "build.use_timing_cache", "Time every kernel afresh.", value=False),
)

DLA = (Flag("--dla-core", "context.dla_core", "Use this DLA core.", "N", parse_int),)

ADVANCED = (
    Flag("--flush-l2", "flush_l2", "Empty the L2 cache before each request."),
    Flag("--idle", "idle_s", "Wait this long before each request.", "TIME", parse_seconds),
    Flag("--allocation", "context.allocation", "Size activation memory for every profile (static, "
         "the default), this profile, or these shapes.", "static|profile|shapes", _word),
    Flag("--own-aux-streams", "context.own_aux_streams", "Supply the auxiliary streams, rather "
         "than have TensorRT make them."),
    Flag("--weight-budget", "context.weight_budget", "Streamed weights kept on the GPU: 50%, 2GiB "
         "or auto.", "AMOUNT", _word),
    Flag("--persistent-l2", "context.persistent_l2_bytes", "L2 cache set aside for activations.",
         "SIZE", parse_bytes),
    Flag("--input-consumed", "context.input_consumed", "Start each copy in once the last inference "
         "has read its inputs."),
    Flag("--debug-sync", "context.debug_sync", "First run once, synchronising after each layer."),
    Flag("--debug-tensors", "context.debug_tensors", "Save marked tensors here as .npy.", "DIR"),
    Flag("--nvtx", "context.nvtx", "Marks for Nsight: none, names or detailed.", "LEVEL", _word),
    Flag("--rtx-graph", "context.rtx_graph", "Use TensorRT-RTX's own graph capture."),
    Flag("--specialization", "context.specialization", "TensorRT-RTX's kernels for dynamic shapes: "
         "eager (the default), lazy or none.", "WHEN", _word),
    *DLA,
)

NAME = Flag("--name", "name", "The run's name in results. Default: the file's.", "TEXT")

# These set CompareSettings; all the rest set RunSettings.
VERDICT = (
    Flag("--threshold", "threshold", "The change that matters. Default: 2%.", "PERCENT",
         parse_fraction),
    Flag("--gate", "gate", "What to judge: gpu (the default), latency, p99, throughput, memory, "
         "engine-memory.", "NAME,...", _words, repeats=True),
    Flag("--fail-on", "fail_on", "Exit 1 on: regressed (the default), inconclusive too, or never.",
         "VERDICT", _word),
    Flag("--noise", "noise", "Noise to assume between stored results. Default: by the kind of "
         "figure, from 1.7%.", "PERCENT", parse_fraction),
    Flag("--force", "force", "Compare even unlike GPUs, shapes or methods."),
)
CHECK_OUTPUTS = Flag("--check-outputs", "check_outputs", "Exit 1 unless both sides' outputs agree.")
# fmt: on

RUN: tuple[Flag, ...] = (
    NAME,
    *WORKLOAD,
    *MEASURING,
    *LIMITS,
    *OUTPUTS,
    *TOLERANCE,
    *RUNTIME,
    *ENGINE_FILE,
)
RUN += (*RUNTIME_CACHE, *PROVIDER, *BUILDING, *ADVANCED)
COMPARE = (*VERDICT, CHECK_OUTPUTS)
