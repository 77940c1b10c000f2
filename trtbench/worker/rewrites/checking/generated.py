"""Made-up values for an input, chosen to bring out what real ones would."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.dataflow import Dataflow
from trtbench.worker.runtime.layout import Layout


@dataclass(frozen=True)
class Table:
    """Weights whose rows an input picks."""

    rows: int
    special: Sequence[int]  # the ids that are likeliest to give extreme values


def tables_of(flow: Dataflow) -> dict[str, Table]:
    """By the input that holds the ids. Of several tables, the shortest counts."""
    tables: dict[str, Table] = {}
    for node in flow.of_kind("Gather"):
        data, ids = node.inputs
        if data is None or ids is None or data.const_value is None or not data.const_value.size:
            continue
        for origin in flow.origins_of(ids).intersection(flow.model.graph.inputs):
            weights, axis = data.const_value.numpy(), node.attributes.get_int("axis") or 0
            rows, name = weights.shape[axis], str(origin.name)
            if name not in tables or rows < tables[name].rows:
                # Tokenizers put their markers at the ends. Flan-T5 overflows only on id 1.
                peak = (
                    weights.argmax()
                    if float(weights.max()) > -float(weights.min())
                    else weights.argmin()
                )
                largest = int(np.unravel_index(peak, weights.shape)[axis])
                tables[name] = Table(rows, [x % rows for x in (1, 0, largest, 2, -1, 3)])
    return tables


def generate(
    layout: Layout, table: Table | None, variant: int, rng: np.random.Generator
) -> Array | None:
    """None where the noise that a run would use will do. Each `variant` is another kind of data."""
    dtype, shape = dtypes.numpy_dtype(layout.dtype), layout.shape
    size = int(np.prod(shape))
    if table:
        ids = rng.integers(0, table.rows, size)
        planted = np.roll(table.special, -variant)[: (size + 1) // 2]
        ids[size - len(planted) :] = planted[::-1]
        return ids.reshape(shape).astype(dtype)
    if layout.dtype in ("bool", "int32", "int64"):  # a mask, a count, or the choice of a branch
        is_single_or_full = size == 1 or variant % 2 == 0
        return np.full(shape, variant % 2 == 0, dtype) if is_single_or_full else None
    if dtypes.is_integer(layout.dtype) or variant % 2 == 0 or size < 16:
        return None
    # Noise cancels in every sum, where the smooth parts of pictures and sounds add up.
    cycles = rng.uniform(2, 32) * size / max(shape[-1], 16)
    wave = 0.8 * np.sin(np.linspace(0, 2 * np.pi * cycles, size)) + rng.uniform(-0.2, 0.2, size)
    positive = variant % 4 == 1  # as a logarithm or a root needs
    return np.asarray((wave + 1) / 2 if positive else wave).reshape(shape).astype(dtype)
