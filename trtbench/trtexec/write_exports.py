"""trtexec's JSON exports, with its keys. Unlike its own, they are always valid JSON."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from trtbench.files.dtypes import Array
from trtbench.spec.result import Run
from trtbench.trtexec.trace import Trace

_STEPS = {"enqueue": "Enq", "h2d": "H2d", "pipelined_gpu": "Compute", "d2h": "D2h"}


def durations(trace: Trace) -> dict[str, Array]:
    """As in trtexec, a copy that is not made takes 0, and latency is the copies plus compute."""
    none = np.zeros_like(trace.columns["pipelined_gpu_ms"])
    times = {step: trace.columns.get(f"{step}_ms", none) for step in _STEPS}
    return times | {"latency": times["h2d"] + times["pipelined_gpu"] + times["d2h"]}


def _array(rows: Iterable[str]) -> str:
    return "[\n  " + "\n, ".join(rows) + "\n]\n"


def times_json(trace: Trace) -> str:
    times, compute = durations(trace), trace.columns["pipelined_gpu_start"]
    unmade = {"h2d": compute, "d2h": compute + times["pipelined_gpu"]}
    columns: dict[str, Array] = {}
    for step, key in _STEPS.items():
        start = trace.columns.get(f"{step}_start", unmade.get(step, compute))
        columns |= {f"start{key}Ms": start, f"end{key}Ms": start + times[step]}
    row = ", ".join(f'"{key}" : %.4f' for key in columns)
    lengths = {"h2dMs": "h2d", "computeMs": "pipelined_gpu", "d2hMs": "d2h", "latencyMs": "latency"}
    row += "".join(f', "{key}" : %.6g' for key in lengths)
    table = np.column_stack([*columns.values(), *(times[step] for step in lengths.values())])
    table = table[np.argsort(columns["startH2dMs"], kind="stable")]
    return _array(f"{{ {row} }}" % tuple(values) for values in table.tolist())


def layer_rows(run: Run) -> list[dict[str, Any]]:
    count = (run.layer_profile and run.layer_profile.iterations) or 0
    whole = sum(layer.mean_ms or 0 for layer in run.layers) or math.inf
    rows = [
        {
            "name": layer.name,
            "timeMs": round((layer.mean_ms or 0) * count, 6),
            "averageMs": layer.mean_ms or 0,
            "medianMs": layer.ms or 0,
            "percentage": round((layer.mean_ms or 0) / whole * 100, 5),
        }
        for layer in run.layers
    ]
    return [{"count": count}, *rows]


def profile_json(run: Run) -> str:
    return _array(map(json.dumps, layer_rows(run)))


def output_json(outputs: dict[str, Array]) -> str:
    """JSON has no NaN or infinity, so those are null."""

    def entry(name: str, array: Array) -> str:
        values = (array.astype(np.uint8) if array.dtype == bool else array).ravel().tolist()
        return json.dumps({
            "name": name,
            "dimensions": "x".join(map(str, array.shape)),
            "values": [value if math.isfinite(value) else None for value in values],
        })  # fmt: skip

    return _array(entry(name, array) for name, array in outputs.items())
