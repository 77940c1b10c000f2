"""trtexec's JSON exports, with its keys. Unlike its own, they are always valid JSON."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from trtbench.files.dtypes import Arrays
from trtbench.measure.trace import Trace
from trtbench.spec.result import Run

_STEPS = {"enqueue": "Enq", "h2d": "H2d", "pipelined_gpu": "Compute", "d2h": "D2h"}


def durations(trace: Trace) -> Arrays:
    """Each step's times. As in trtexec, an unmade copy takes 0, and latency includes the copies."""
    zeros = np.zeros_like(trace.columns["pipelined_gpu_ms"])
    times = {step: trace.columns.get(f"{step}_ms", zeros) for step in _STEPS}
    return times | {"latency": times["h2d"] + times["pipelined_gpu"] + times["d2h"]}


def _array(rows: Iterable[str]) -> str:
    return "[\n  " + "\n, ".join(rows) + "\n]\n"


def times_json(trace: Trace) -> str:
    times = durations(trace)
    compute_start = trace.columns["pipelined_gpu_start"]
    compute_end = compute_start + times["pipelined_gpu"]
    instants: Arrays = {}
    for step, key in _STEPS.items():
        start_if_unmade = compute_end if step == "d2h" else compute_start
        start = trace.columns.get(f"{step}_start", start_if_unmade)
        instants[f"start{key}Ms"] = start
        instants[f"end{key}Ms"] = start + times[step]
    lengths = {
        "h2dMs": times["h2d"],
        "computeMs": times["pipelined_gpu"],
        "d2hMs": times["d2h"],
        "latencyMs": times["latency"],
    }
    fields = [f'"{key}" : %.4f' for key in instants] + [f'"{key}" : %.6g' for key in lengths]
    row_format = "{ " + ", ".join(fields) + " }"
    table = np.column_stack([*instants.values(), *lengths.values()])
    table = table[np.argsort(instants["startH2dMs"], kind="stable")]
    return _array(row_format % tuple(values) for values in table.tolist())


def layer_rows(run: Run) -> list[dict[str, Any]]:
    """The records of --exportProfile: the number of iterations, and then each layer."""
    count = 0
    if run.layer_profile:
        count = run.layer_profile.iterations or 0
    total_ms = sum(layer.mean_ms or 0 for layer in run.layers) or math.inf
    rows: list[dict[str, Any]] = [{"count": count}]
    for layer in run.layers:
        mean_ms = layer.mean_ms or 0
        row = {
            "name": layer.name,
            "timeMs": round(mean_ms * count, 6),
            "averageMs": mean_ms,
            "medianMs": layer.ms or 0,
            "percentage": round(mean_ms / total_ms * 100, 5),
        }
        rows.append(row)
    return rows


def profile_json(run: Run) -> str:
    return _array(map(json.dumps, layer_rows(run)))


def output_json(outputs: Arrays) -> str:
    """The text of --exportOutput. JSON has no NaN or infinity, so those are null."""
    rows = []
    for name, array in outputs.items():
        if array.dtype == bool:
            array = array.astype(np.uint8)
        values = [value if math.isfinite(value) else None for value in array.ravel().tolist()]
        dimensions = "x".join(map(str, array.shape))
        rows.append(json.dumps({"name": name, "dimensions": dimensions, "values": values}))
    return _array(rows)
