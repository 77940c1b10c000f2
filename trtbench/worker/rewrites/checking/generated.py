"""Made-up values for an input, chosen to bring out what real ones would."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.dataflow import Dataflow, is_float, is_wide_integer, subgraphs
from trtbench.worker.runtime.layout import Layout


@dataclass(frozen=True)
class Table:
    """Weights whose rows an input picks."""

    rows: int  # how many ids there are
    special: Sequence[int]  # the ids that are likeliest to give extreme values

    def ids(self, count: int, variant: int, rng: np.random.Generator) -> Array:
        """Random ids, of which up to half are special. Each `variant` starts at another."""
        ids = rng.integers(0, self.rows, count)
        planted = np.roll(self.special, -variant)[: (count + 1) // 2]
        ids[count - len(planted) :] = planted[::-1]
        return ids


@dataclass(frozen=True)
class Lookup:
    """A node that picks rows of weights."""

    node: ir.Node  # a Gather
    weights: Array  # what it picks from
    axis: int  # along which their rows lie

    @functools.cached_property
    def table(self) -> Table:
        weights = self.weights
        rows = weights.shape[self.axis]
        peak_is_positive = float(weights.max()) > -float(weights.min())
        peak = weights.argmax() if peak_is_positive else weights.argmin()
        row_of_peak = int(np.unravel_index(peak, weights.shape)[self.axis])
        # Tokenizers put their markers at the ends. Flan-T5 overflows only on id 1.
        return Table(rows, [row % rows for row in (1, 0, row_of_peak, 2, -1, 3)])

    def other_rows(self, picked: Array, variant: int) -> Array:
        """As many rows as the node has `picked`, from the whole table."""
        count = picked.size * self.table.rows // self.weights.size
        ids = self.table.ids(count, variant, np.random.default_rng(variant))
        return self.weights.take(ids, self.axis).reshape(picked.shape)


def _lookups(flow: Dataflow) -> Iterator[Lookup]:
    for node in flow.of_kind("Gather"):
        data = node.inputs[0]
        if data is not None and data.const_value is not None and data.const_value.size:
            yield Lookup(node, data.const_value.numpy(), node.attributes.get_int("axis", 0))


def _shortest_lookups(flow: Dataflow) -> dict[str, Lookup]:
    shortest: dict[str, Lookup] = {}
    for lookup in _lookups(flow):
        ids = lookup.node.inputs[1]
        origins = flow.origins_of(ids) if ids else set()
        for origin in origins.intersection(flow.model.graph.inputs):
            name = str(origin.name)
            if name not in shortest or lookup.table.rows < shortest[name].table.rows:
                shortest[name] = lookup
    return shortest


def tables_of(flow: Dataflow) -> dict[str, Table]:
    """The table that each input of ids picks from. Of several, the shortest counts."""
    return {name: lookup.table for name, lookup in _shortest_lookups(flow).items()}


def other_lookups(flow: Dataflow) -> dict[ir.Value, Lookup]:
    """By their results, those that an input's ids reach but are not drawn for."""
    drawn_for = {lookup.node for lookup in _shortest_lookups(flow).values()}
    others = {}
    for lookup in _lookups(flow):
        node = lookup.node
        is_reached = node.inputs[1] in flow.given_integers and is_float(node.outputs[0])
        if is_reached and node not in drawn_for:
            others[node.outputs[0]] = lookup
    return others


def loop_counts(flow: Dataflow) -> list[str]:
    """The inputs of integers on which the number of a loop's turns depends."""
    controls: set[ir.Value | None] = set()
    for loop in flow.of_kind("Loop"):
        controls.update(loop.inputs[:1], subgraphs(loop)[0].outputs[:1])
    integers = filter(is_wide_integer, flow.model.graph.inputs) if controls else ()
    return [str(value.name) for value in integers if controls & flow.affected_by([value])]


def generate(layout: Layout, table: Table | None, variant: int, rng: np.random.Generator) -> Array | None:
    """Values of the kind that `variant` numbers, or None where a run's usual noise will do."""
    dtype = dtypes.numpy_dtype(layout.dtype)
    shape = layout.shape
    size = int(np.prod(shape))
    is_even = variant % 2 == 0
    if table:
        return table.ids(size, variant, rng).reshape(shape).astype(dtype)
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
