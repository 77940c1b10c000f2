"""The part of a Triton config.pbtxt that serves a model as its best run was served."""

import contextlib
import glob
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.spec.result import Load, Result, Route, Run
from trtbench.stats.limits import all_kept
from trtbench.text import visible

_MARK = "# From trtbench."
_FIRST_LINE = f"{_MARK} Replace these settings in the model's config.pbtxt, or add those it lacks."
_OUR_LINES: tuple[str, ...] = ("#", "max_batch_size", "dynamic_batching", "instance_group")
_OUR_LINES += ("optimization", "  graph_spec", "} }")
_EARLIER = "# All below is from an earlier command.\n"
_BUCKETS = """\
# Triton batches only equal shapes, so the figures need one model for each bucket.
# Each holds its own copy of the weights. The client pads a request to the first bucket
# that holds it, sends it to that bucket's model, and cuts the outputs back."""
_RAGGED = """\
# NOT MEASURED: Triton will not give this run's figures. Its requests differ in length,
# and each batch was padded to its longest. Triton does not pad, and ends a batch at
# the first request of another shape. Measure with --buckets, which it can serve."""


def check_replaceable(path: Path) -> None:
    """Refuse to replace a model's real config, whose inputs and outputs this would not keep."""
    text = disk.read_text(path, 1 << 20) if os.path.isfile(path) else ""
    all_ours = all(line.startswith(_OUR_LINES) for line in text.splitlines())
    if text.strip() and not (text.startswith(_MARK) and all_ours):
        raise InputError(
            f"Writing {path} would replace a Triton config with only a part of one.",
            "Write to another file, and merge the two.",
        )


def render(result: Result) -> str:
    """One text, in which the settings of all buckets but the last are comments."""
    return _configs(result, None)[0]


def write(result: Result, path: Path, taken: Sequence[str]) -> None:
    """`path` gets the last bucket, and the others get files beside it. No answer erases none."""
    is_device = os.path.exists(path) and not os.path.isfile(path)
    text, others = _configs(result, None if is_device else path)
    for other in others:
        disk.check_writable(other, taken)
        check_replaceable(other)
    if os.path.isfile(path) and "\nmax_batch_size" not in text:
        earlier = disk.read_text(path, 1 << 20).removeprefix(f"{_FIRST_LINE}\n")
        text += _EARLIER + earlier.rpartition(_EARLIER)[2]
    elif os.path.isfile(path):
        for stale in set(path.parent.glob(f"{glob.escape(path.stem)}.bucket-*.pbtxt")) - set(others):
            with contextlib.suppress(InputError, OSError):
                check_replaceable(stale)
                stale.unlink()
    for file, settings in (others | {path: text}).items():
        disk.write_text(file, settings)


def _configs(result: Result, path: Path | None) -> tuple[str, dict[Path, str]]:
    best = {sweep.best for sweep in result.sweeps} - {None}
    runs = [run for run in result.runs if run.load and run.load.offered_per_s and all_kept(run)]
    if best:
        runs = [run for run in runs if run.name in best]
    if len(runs) > 1:
        lines = ["# Several runs held their rates. Give a limit, such as --max-p99, to pick one."]
        return _text(lines), {}
    if not runs or not (traffic := runs[0].load):
        return _text(["# No run held its rate within its limits, so there is nothing to add."]), {}
    run = runs[0]
    routes = traffic.routes or [Route(opt_profile=run.method.opt_profile or 0, shapes=run.shapes)]
    is_ragged = traffic.max_batch > 1 and not traffic.buckets and _shapes_vary(run, routes[0])
    lines = [_RAGGED if is_ragged else f"# {visible(result.conclusion or run.name)}"]
    if run.environment.runtime == "rtx":
        lines.append("# This is a TensorRT-RTX plan, which Triton's TensorRT backend cannot load.")
        lines.append("# Build the model with --runtime tensorrt, and measure that engine.")
        return _text(lines), {}
    lines += _caveats(run, traffic)
    others, commented = {}, []
    if traffic.buckets:
        lines.append(_BUCKETS)
    if traffic.build_command:
        lines.append(f"# The engine is that of: {visible(traffic.build_command)}")
    for route in routes[:-1]:
        settings = list(_settings(run, traffic, route))
        if path:
            other = path.with_name(f"{path.stem}.bucket-{route.bucket}.pbtxt")
            others[other] = _text(settings)
            lines.append(f"# Bucket {route.bucket} is in {visible(other.name)}.")
        else:
            commented += [f"# {line}" for line in settings]
    return _text([*lines, *commented, *_settings(run, traffic, routes[-1])]), others


def _text(lines: Iterable[str]) -> str:
    return "\n".join([_FIRST_LINE, *lines, ""])


def _shapes_vary(run: Run, route: Route) -> bool:
    """Whether the requests of one queue differ in shape."""
    if run.load and run.load.routes:
        return bool(route.padded_axes) and not route.bucket
    return run.mixes_shapes


def _caveats(run: Run, traffic: Load) -> Iterator[str]:
    if run.generation or run.stages:
        yield "# Triton's backend makes one call for a request, and these figures are of several."
        yield "# They hold only for a backend of your own that makes the same calls."
    yield "# Triton's own overhead comes on top of the measured latency."
    if run.on_cpu and len(traffic.by_bucket or ()) > 1:
        yield "# The buckets took turns on the CPU. In Triton they run at once, on the same cores."


def _settings(run: Run, traffic: Load, route: Route) -> Iterator[str]:
    unbatched = _unbatched(run, traffic, route)
    dims = {name: shape if unbatched else shape[1:] for name, shape in route.shapes.items()}
    if route.bucket:
        yield f"# The model of bucket {route.bucket}. Leave its length as -1 in dims."
        if str(route.bucket) not in [bucket.name for bucket in traffic.by_bucket or ()]:
            yield "# NOT MEASURED: it had no requests."
        for name, axes in route.padded_axes.items():
            sizes = ", ".join(f"axis {axis} to {route.shapes[name][axis]}" for axis in axes)
            filler = str(route.fillers.get(name, 0)).removesuffix(".0")
            yield f"# Pad the end of '{visible(name)}' with {filler}: {sizes}."
    if unbatched:
        yield from _without_batching(unbatched, traffic)
    else:
        yield from _batching(run, traffic)
    kind = "KIND_CPU" if run.on_cpu else "KIND_GPU"
    profile = f' profile: ["{route.opt_profile}"]' if (run.engine.profiles or 1) > 1 else ""
    yield f"instance_group [{{ count: {run.method.streams or 1} kind: {kind}{profile} }}]"
    if not run.method.has_graph or run.method.provider:
        return
    if _shapes_vary(run, route):
        yield "# NOT MEASURED: the run had a graph for every shape, and these settings have none."
        return
    yield "optimization { cuda { graphs: true"
    if not (run.generation or run.stages):
        yield from _graph_specs(dims, [0] if unbatched else range(1, traffic.max_batch + 1))
    yield "} }"


def _unbatched(run: Run, traffic: Load, route: Route) -> list[str]:
    """The inputs and outputs whose first dimension is not the batch, as Triton needs."""
    if run.generation or run.stages or (run.mixes_shapes and not traffic.routes):
        return []  # its shapes are not those of every call
    names = [*route.unbatched, *(traffic.unbatched_inputs or ())] if traffic.max_batch > 1 else []
    if traffic.routes and (traffic.max_batch > 1 or traffic.padded_to):
        return names  # the run's own shapes may be those of a batch that was not full
    loaded_batch = max(traffic.max_batch, traffic.padded_to or 1)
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


def _graph_specs(dims: Mapping[str, list[int]], sizes: Iterable[int]) -> Iterator[str]:
    """The graphs to capture. By default Triton has only batch 1 and the largest, at opt shapes."""
    inputs = []
    for name, shape in dims.items():
        key = json.dumps(name, ensure_ascii=False)
        inputs.append(f"input {{ key: {key} value {{ dim: {shape} }} }}")
    for size in sizes:
        yield f"  graph_spec {{ batch_size: {size} {' '.join(inputs)} }}"
