"""The part of a Triton config.pbtxt that serves a model as its best run was served."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.spec.result import Load, Result, Run
from trtbench.stats.limits import all_kept
from trtbench.text import visible

_MARK = "# From trtbench."
_FIRST_LINE = f"{_MARK} Replace these settings in the model's config.pbtxt, or add those it lacks."
_OUR_LINES: tuple[str, ...] = ("#", "max_batch_size", "dynamic_batching", "instance_group")
_OUR_LINES += ("optimization", "  graph_spec", "} }")


def check_replaceable(path: Path) -> None:
    """Refuse to replace a model's real config, whose inputs and outputs this would not keep."""
    text = disk.read_text(path, 1 << 20) if os.path.isfile(path) else ""
    all_ours = all(line.startswith(_OUR_LINES) for line in text.splitlines())
    if text.strip() and not (text.startswith(_MARK) and all_ours):
        raise InputError(
            f"-o {path} would replace a Triton config with only a part of one.",
            "Write to another file, and merge the two.",
        )


def render(result: Result) -> str:
    best = {sweep.best for sweep in result.sweeps} - {None}
    runs = [run for run in result.runs if run.load and run.load.offered_per_s and all_kept(run)]
    if best:
        runs = [run for run in runs if run.name in best]
    lines = ["# No run held its rate within its limits, so there is nothing to add."]
    if len(runs) > 1:
        lines = ["# Several runs held their rates. Give a limit, such as --max-p99, to pick one."]
    elif runs and runs[0].load:
        lines = [f"# {visible(result.conclusion or runs[0].name)}", *_lines(runs[0], runs[0].load)]
    return "\n".join([_FIRST_LINE, *lines, ""])


def _lines(run: Run, traffic: Load) -> Iterator[str]:
    if run.environment.runtime == "rtx":
        yield "# This is a TensorRT-RTX plan, which Triton's TensorRT backend cannot load."
        yield "# Build the model with --runtime tensorrt, and measure that engine."
        return
    if run.generation or run.stages:
        yield "# Triton's backend makes one call for a request, and these figures are of several."
        yield "# They hold only for a backend of your own that makes the same calls."
    yield "# Triton's own overhead comes on top of the measured latency."
    unbatched = _unbatched(run, traffic)
    if unbatched:
        yield from _without_batching(unbatched, traffic)
    else:
        yield from _batching(run, traffic)
    kind = "KIND_CPU" if run.on_cpu else "KIND_GPU"
    profile = f' profile: ["{run.method.opt_profile}"]' if (run.engine.profiles or 1) > 1 else ""
    yield f"instance_group [{{ count: {run.method.streams or 1} kind: {kind}{profile} }}]"
    if run.method.graph in ("captured", "runtime") and not run.method.provider:
        yield "optimization { cuda { graphs: true"
        if not _is_staged(run):
            yield from _graph_specs(run, traffic, is_batched=not unbatched)
        yield "} }"


def _is_staged(run: Run) -> bool:
    """Whether its calls differ, so that its `shapes` are not those of every call."""
    return bool(run.generation or run.stages or run.mixes_shapes)


def _unbatched(run: Run, traffic: Load) -> list[str]:
    """The inputs and outputs whose first dimension is not the batch, as Triton needs."""
    if _is_staged(run):
        return []
    loaded_batch = max(traffic.max_batch, traffic.padded_to or 1)
    names = list(traffic.unbatched_inputs or ()) if traffic.max_batch > 1 else []
    for name, shape in (run.shapes | run.output_shapes).items():
        if shape[:1] != [loaded_batch] and name not in names:
            names.append(name)
    return names


def _without_batching(unbatched: list[str], traffic: Load) -> Iterator[str]:
    name = visible(unbatched[0])
    yield f"# Triton cannot batch this model, since the first dimension of '{name}' is no batch."
    yield "# Give every input and output its whole shape in dims."
    if traffic.max_batch > 1:
        yield "# The measured figures need batches. To get them, export the model with the batch"
        yield "# first in every input and output."
    yield "max_batch_size: 0"


def _batching(run: Run, traffic: Load) -> Iterator[str]:
    if traffic.padded_to and run.method.provider:
        yield f"# Every batch was padded to {traffic.padded_to}, and Triton does not pad one."
        yield "# Measure the model with a dynamic batch and no graph before you use these settings."
    elif traffic.padded_to:
        yield f"# The engine takes no batch under {traffic.padded_to}, and Triton does not pad one."
        yield "# Build it with a dynamic batch from 1 before you use these settings."
    yield f"max_batch_size: {traffic.max_batch}"
    if traffic.max_batch > 1:
        delay = round(traffic.max_delay_ms * 1e3)
        yield f"dynamic_batching {{ max_queue_delay_microseconds: {delay} }}"


def _graph_specs(run: Run, traffic: Load, is_batched: bool) -> Iterator[str]:
    """The graphs to capture. By default Triton has only batch 1 and the largest, at opt shapes."""
    inputs = []
    for name, shape in run.shapes.items():
        dims = shape[1:] if is_batched else shape
        key = json.dumps(name, ensure_ascii=False)
        inputs.append(f"input {{ key: {key} value {{ dim: {dims} }} }}")
    sizes = range(1, traffic.max_batch + 1) if is_batched else [0]
    for size in sizes:
        yield f"  graph_spec {{ batch_size: {size} {' '.join(inputs)} }}"
