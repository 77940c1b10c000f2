"""A run by trtexec's method: one pipelined pass, with a time stamp on every step."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtbench.files.arrays import take_npz
from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.protocol import DescribeLayers
from trtbench.spec.result import Run

from .budget import PassProgress
from .loaded_model import LoadedModel
from .sampler import Sampler

# The pipeline drains at the end of a block, so blocks are as long as their messages allow.
_LARGEST_BLOCK = 50_000
_LONGEST_BLOCK_S = 5.0


@dataclass(frozen=True)
class Trace:
    """A run with the time stamps of every inference."""

    run: Run  # the model's description, and its summaries
    # `STEP_start` and `STEP_ms` for enqueue, h2d, pipelined_gpu and d2h. Starts count from the
    # beginning of the warm-up, and leave out the pauses between blocks.
    columns: Arrays
    wall_ms: float  # how long the timed blocks took
    warm_up_count: int  # the inferences before those, on all streams
    outputs: Arrays  # by their names
    layer_json: Any  # the inspector's document, if it was asked for


def trace(model: LoadedModel, overlap: bool, timed: bool, layer_json: bool) -> Trace:
    """Time a model, with copies that `overlap` its inferences or not.

    With `timed` off, it is only described. With `layer_json`, so are its layers.
    """
    pass_name = "trace" if overlap else "serial-trace"
    sampler = Sampler(model)
    settings = model.trial.settings

    warm_up = sampler.new_progress()
    warm_up_s = settings.warmup_s or 0
    while timed and warm_up.seconds < warm_up_s:
        sampler.block(pass_name, _block_size(warm_up, warm_up_s - warm_up.seconds), warm_up)

    progress = sampler.new_progress()
    progress.pace_s = warm_up.pace_s
    sampler.progress_by_pass[pass_name] = progress
    columns: defaultdict[str, list[Array]] = defaultdict(list)
    origin_ms = max(warm_up.seconds, warm_up_s) * 1e3
    wall_ms = 0.0
    while timed:
        left_s = (settings.duration_s or 0) - wall_ms / 1e3
        missing = (settings.iterations or 1) - progress.count
        if left_s <= 0 and missing <= 0:
            break
        largest = _block_size(progress, _LONGEST_BLOCK_S)
        count = max(_block_size(progress, left_s), min(missing, largest))
        block = sampler.block(pass_name, count, progress)
        assert block
        first_start_ms = min(block.samples.get("h2d_start") or block.samples["pipelined_gpu_start"])
        for key, values in block.samples.items():
            shift_ms = origin_ms + wall_ms - first_start_ms if key.endswith("_start") else 0
            columns[key].append(np.array(values) + shift_ms)
        wall_ms += block.busy_ms

    outputs = take_npz(model.save_outputs())
    document = sampler.worker.ask(DescribeLayers()) if layer_json else None
    sampler.finish(layers=timed and settings.wants_layers)
    return Trace(
        run=sampler.record().run,
        columns={key: np.concatenate(blocks) for key, blocks in columns.items()},
        wall_ms=wall_ms,
        warm_up_count=warm_up.count * settings.streams,
        outputs=outputs,
        layer_json=document,
    )


def _block_size(progress: PassProgress, seconds: float) -> int:
    return progress.block_size(seconds, _LONGEST_BLOCK_S, _LARGEST_BLOCK)
