"""What differs between two runs, other than their speed."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from trtbench import codec
from trtbench.errors import InputError
from trtbench.spec.flags import DECLARED
from trtbench.spec.result import Difference, Run
from trtbench.spec.shapes import folded
from trtbench.units import format_bytes, format_rate, format_shapes

from .pairing import Pair

_IS_BUILT_HERE = re.compile(r"(?i)\.(onnx|py:\w+)$")


def _runtime(run: Run) -> str | None:
    parts = (run.environment.runtime, run.environment.runtime_version, run.method.provider)
    return " ".join(filter(None, parts)) or None


def stored_setting(run: Run, path: str) -> Any:
    """A setting as text, or None where the run does not tell.

    An older result lacks the newer settings, and so has their defaults.
    """
    if not run.settings:
        return None
    if DECLARED[path].needs == "builder" and not _IS_BUILT_HERE.search(run.engine.path or ""):
        return None  # an engine does not tell how it was built
    value: Any = run.settings
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return _default_text(path) if value is None else _setting_text(path, value)


@functools.cache
def _default_text(path: str) -> str:
    return _setting_text(path, codec.encode(DECLARED[path].default))


def _setting_text(path: str, value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list):
        if path == "resident":
            value = sorted(value)
        value = ", ".join(map(str, value)) or None
    return "default" if value is None else _text(value)


def _stages(run: Run) -> str:
    stages = []
    for stage in run.stages:
        stages.append(f"{stage.name} x{stage.repeat}" if stage.repeat > 1 else stage.name)
    return ", ".join(stages) or "none"


# Whatever is None on either side is unknown, and so no difference.
_ASPECTS: dict[str, Callable[[Run], Any]] = {
    "gpu": lambda run: "none" if run.on_cpu else run.environment.gpu,
    "sm_count": lambda run: run.environment.sm_count,
    "gpu_memory": lambda run: run.environment.gpu_memory_bytes,
    "board": lambda run: run.environment.board,
    "power_mode": lambda run: run.environment.power_mode,
    "cpu": lambda run: run.environment.cpu,
    "driver": lambda run: run.environment.driver,
    "runtime": _runtime,
    "shapes": lambda run: format_shapes(folded(dict(sorted(run.shapes.items())))) or None,
    "new_tokens": lambda run: run.generation.new_tokens if run.generation else "none",
    "past_tokens": lambda run: run.generation and run.generation.past_tokens,
    "carried_state": lambda run: bool(run.settings.get("feed") and not run.generation),
    "samples": lambda run: f"{run.dataset.samples} ({run.dataset.digest})" if run.dataset else "one",
    "timed_requests": lambda run: run.settings.get("load", {}).get("timed_requests", "all"),
    "stages": _stages,
    "cache": lambda run: run.generation and run.generation.cache,
    "specialization": lambda run: run.method.specialization,
    "graph": lambda run: run.method.graph,
    "transfers": lambda run: run.method.transfers,
    "streams": lambda run: run.method.streams,
    "ranks": lambda run: len(run.ranks) or 1,
    "flush_l2": lambda run: run.method.flush_l2,
    "idle_ms": lambda run: run.method.idle_ms,
    "rate": lambda run: format_rate(run.load.offered_per_s) if run.load and run.load.offered_per_s else "none",
    "arrivals": lambda run: run.load and run.load.arrivals,
    "max_batch": lambda run: run.load and run.load.max_batch,
    "max_delay_ms": lambda run: run.load and run.load.max_delay_ms,
    "shared_with": lambda run: ", ".join(run.method.shared_with or ["nothing"]),
    "company": lambda run: "some" if run.method.company else "none",
    "opt_profile": lambda run: run.method.opt_profile,
    "tool": lambda run: run.method.tool,
    "layer_method": lambda run: run.layer_profile and run.layer_profile.method,
    **{
        path: functools.partial(stored_setting, path=path)
        for path, declared in DECLARED.items()
        if declared.comparability in ("refused", "shown")
    },
}
# The sides must agree in these two sets of aspects.
_METHOD: tuple[str, ...] = ("gpu", "transfers", "streams", "flush_l2", "idle_ms", "layer_method")
_METHOD += ("rate", "arrivals", "max_batch", "max_delay_ms", "shared_with", "new_tokens", "samples")
_METHOD += ("past_tokens", "carried_state", "ranks", "timed_requests")
_HARDWARE = ("sm_count", "gpu_memory", "board", "power_mode")
_MEMORY_APART = 1.1  # a driver, ECC or a Jetson's carve-outs change it by less
_BUILDS_APART = 1.5
_BATCH_FLAG = re.compile(r"--batch[= ](\d{1,18})")


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)


def _differ(what: str, base: Any, new: Any) -> bool:
    if base is None or new is None:
        return False
    if what == "gpu_memory":
        return bool(max(base, new) > _MEMORY_APART * min(base, new))
    if what == "power_mode":  # its name is known only where nvpmodel.conf can be read
        shorter, longer = sorted((f"{base} ", f"{new} "), key=len)
        return not longer.startswith(shorter)
    return bool(base != new)


def _is_unlike(what: str, base: Run, new: Run, live: bool) -> bool:
    """Whether a difference would pass for a change in the engine."""
    if what == "graph":  # who captured it, or why there is none, is shown but not refused
        return base.method.has_graph != new.method.has_graph
    if what == "shapes":  # a tensor may have been renamed
        if base.shapes.keys() == new.shapes.keys():
            return True
        if shared := base.shapes.keys() & new.shapes.keys():
            return any(base.shapes[name] != new.shapes[name] for name in shared)
        return sorted(base.shapes.values()) != sorted(new.shapes.values())
    if what == "cpu":
        return base.on_cpu and new.on_cpu
    if what == "gpu" and live:
        return False  # the CPU was asked for
    if what in DECLARED and DECLARED[what].comparability == "refused":
        return True
    return what in (*_METHOD, *_HARDWARE)


def _implicit_batches(base: Run, new: Run) -> tuple[str, str] | None:
    """Batch sizes that differ though the shapes do not show it, as trtexec's --batch makes them."""
    if base.shapes and new.shapes and base.shapes != new.shapes:
        return None
    if base.shapes and new.shapes and not (base.method.command or new.method.command):
        return None  # the same work, however its axes were counted
    ours, theirs = base.batch, new.batch
    if base.method.command and new.method.command and not (ours and theirs and ours != theirs):
        ours, theirs = _batch_flag(base.method.command), _batch_flag(new.method.command)
    return (str(ours), str(theirs)) if ours and theirs and ours != theirs else None


def _batch_flag(command: str) -> int:
    match = _BATCH_FLAG.search(command)
    return int(match[1]) if match else 1


def differences(pair: Pair, force: bool, layers: bool) -> list[Difference]:
    """What differs between each run and the newest of the other side.

    Unlike runs are refused without `force`.
    """
    name = pair.name
    base, new = pair.base, pair.new
    aspects = {}
    for run in (*base, *new):
        aspects[id(run)] = {what: read(run) for what, read in _ASPECTS.items()}
    is_refused: dict[Difference, bool] = {}
    for before, after in [(run, new[-1]) for run in base] + [(base[-1], run) for run in new]:
        for what, ours in aspects[id(before)].items():
            theirs = aspects[id(after)][what]
            if ours == theirs or (what == "layer_method" and not layers):
                continue
            if _differ(what, ours, theirs):
                show = format_bytes if what == "gpu_memory" else _text
                row = Difference(name=name, what=what, base=show(ours), new=show(theirs))
                is_refused[row] = _is_unlike(what, before, after, pair.live)
        if batches := _implicit_batches(before, after):
            is_refused[Difference(name=name, what="batch", base=batches[0], new=batches[1])] = True
    unlike = [row for row, refused in is_refused.items() if refused]
    if unlike and not force:
        lines = "".join(f"\n  {row.what}: base {row.base}, new {row.new}" for row in unlike)
        raise InputError(
            f"The two sides of '{name}' were not measured alike:{lines}",
            "Measure both the same way, or add --force to compare them all the same.",
        )
    if pair.live and not force:
        _check_builds(base)
        _check_builds(new)
    return list(is_refused)


def _check_builds(builds: Sequence[Run]) -> None:
    """Refuse different models in one folder, which would pass for noise and hide a regression."""
    times = {}
    for run in builds:
        if ms := run.median(run.main_metric or ""):
            times[run.engine.path] = ms
    if times and max(times.values()) > _BUILDS_APART * min(times.values()):
        fastest, *_, slowest = sorted(times, key=times.__getitem__)
        raise InputError(
            f"A folder stands for builds of one model, but {slowest} takes "
            f"{times[slowest] / times[fastest]:.1f} times as long as {fastest}.",
            "Compare different models one pair at a time, or with `trtbench suite`. "
            "If they are builds of one model, add --force.",
        )
