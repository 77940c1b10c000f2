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

    rows: int  # how many ids there are
    special: Sequence[int]  # the ids that are likeliest to give extreme values


def tables_of(flow: Dataflow) -> dict[str, Table]:
    """The table that each input of ids picks from. Of several, the shortest counts."""
    tables: dict[str, Table] = {}
    for node in flow.of_kind("Gather"):
        data, ids = node.inputs
        if data is None or ids is None or data.const_value is None or not data.const_value.size:
            continue
        for origin in flow.origins_of(ids).intersection(flow.model.graph.inputs):
            name = str(origin.name)
            weights = data.const_value.numpy()
            axis = node.attributes.get_int("axis", 0)
            if name not in tables or weights.shape[axis] < tables[name].rows:
                tables[name] = _table(weights, axis)
    return tables


def _table(weights: Array, axis: int) -> Table:
    rows = weights.shape[axis]
    peak_is_positive = float(weights.max()) > -float(weights.min())
    peak = weights.argmax() if peak_is_positive else weights.argmin()
    row_of_peak = int(np.unravel_index(peak, weights.shape)[axis])
    # Tokenizers put their markers at the ends. Flan-T5 overflows only on id 1.
    return Table(rows, [row % rows for row in (1, 0, row_of_peak, 2, -1, 3)])


def generate(
    layout: Layout, table: Table | None, variant: int, rng: np.random.Generator
) -> Array | None:
    """Values of the kind that `variant` numbers, or None where a run's usual noise will do."""
    dtype = dtypes.numpy_dtype(layout.dtype)
    shape = layout.shape
    size = int(np.prod(shape))
    is_even = variant % 2 == 0
    if table:
        ids = rng.integers(0, table.rows, size)
        planted = np.roll(table.special, -variant)[: (size + 1) // 2]
        ids[size - len(planted) :] = planted[::-1]
        return ids.reshape(shape).astype(dtype)
    if layout.dtype in ("bool", "int32", "int64"):  # a mask, a count, or the choice of a branch
        return np.full(shape, is_even, dtype) if is_even or size == 1 else None
    if dtypes.is_integer(layout.dtype) or is_even or size < 16:
        return None
    # Noise cancels in every sum, where the smooth parts of pictures and sounds add up.
    cycles = rng.uniform(2, 32) * size / max(shape[-1], 16)
    wave = 0.8 * np.sin(np.linspace(0, 2 * np.pi * cycles, size)) + rng.uniform(-0.2, 0.2, size)
    if variant % 4 == 1:
        wave = (wave + 1) / 2  # positive, as a logarithm or a root needs
    return np.asarray(wave).reshape(shape).astype(dtype)
