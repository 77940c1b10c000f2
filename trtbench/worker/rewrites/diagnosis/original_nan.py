"""NaN that the original gives too. An engine that agrees with it is still of no use."""

import contextlib

import numpy as np
import onnx_ir as ir

from trtbench.errors import InputError, WrongOutputs
from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.checking.kernels import CannotRun
from trtbench.worker.rewrites.checking.reference import Reference
from trtbench.worker.rewrites.checking.samples import Sample
from trtbench.worker.rewrites.dataflow import is_float, producers
from trtbench.worker.rewrites.model_file import written_name


def refuse_original_nan(reference: Reference) -> None:
    """Fail if a given sample gives NaN, or if every generated one does."""
    samples = reference.with_nan
    if given := [sample for sample in samples if sample.is_given]:
        raise WrongOutputs(
            _where_it_starts(reference, given[0]),
            "The fault is in the model or in the sample, so no way of building it can mend that.",
        )
    if len(samples) == len(reference.samples.all):
        raise InputError(
            _where_it_starts(reference, samples[0]),
            "Random inputs can cause that: give real ones with --input.",
        )


def _where_it_starts(reference: Reference, sample: Sample) -> str:
    """It blames only NaN that reaches an output, since a model may make some and mask it."""
    with_nan: list[ir.Value] = []  # in the order in which they were computed

    def watch(value: ir.Value, array: Array) -> None:
        if is_float(value) and _has_nan(array):
            with_nan.append(value)

    with contextlib.suppress(CannotRun):
        reference.interpreter.run(reference.samples.arrays(sample), watch)
    flow, makers = reference.flow, producers(with_nan)
    sources = flow.upstream(flow.model.graph.outputs, makers.__contains__)
    place = "in a weight"
    if first := next((value for value in with_nan if value in sources), None):
        node = first.producer()
        place = (
            f"at '{written_name(node)}' ({node.op_type})"
            if node
            else f"in its input '{first.name}'"
        )
    return f"On {sample}, the original itself gives NaN on the CPU, first {place}."


def _has_nan(array: Array) -> bool:
    return bool(np.isnan(array).any())
