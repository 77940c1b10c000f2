"""NaN or infinity that the original gives too. An engine that agrees with it is still of no use."""

import contextlib

import numpy as np
import onnx_ir as ir

from trtbench.accuracy.outputs import has_nothing_finite
from trtbench.errors import InputError, WrongOutputs
from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.checking.kernels import CannotRun
from trtbench.worker.rewrites.checking.reference import Reference
from trtbench.worker.rewrites.checking.samples import Sample
from trtbench.worker.rewrites.dataflow import is_float, producers
from trtbench.worker.rewrites.model_file import written_name


def refuse_broken_original(reference: Reference) -> None:
    """Fail if a given sample gives NaN or only infinity, or if every generated one does."""
    samples = list(reference.with_nan)
    for sample in reference.with_infinity:
        if sample not in samples and has_nothing_finite(reference.outputs(sample)):
            samples.append(sample)
    if given := [sample for sample in samples if sample.is_given]:
        raise WrongOutputs(
            _where_it_starts(reference, given[0]),
            "The fault is in the model or in the sample, so no way of building it can mend that.",
        )
    if len(samples) == len(reference.samples.all):
        raise InputError(
            _where_it_starts(reference, samples[0]), "Random inputs can cause that: give real ones with --input."
        )


def _where_it_starts(reference: Reference, sample: Sample) -> str:
    """It blames only what reaches an output, since a model may make NaN and mask it."""
    what, is_bad = ("NaN", np.isnan) if sample in reference.with_nan else ("infinity", np.isinf)
    bad: list[ir.Value] = []  # in the order in which they were computed

    def watch(value: ir.Value, array: Array) -> None:
        if is_float(value) and is_bad(array).any():
            bad.append(value)

    with contextlib.suppress(CannotRun):
        reference.interpreter.run(reference.samples.arrays(sample), watch)
    flow, makers = reference.flow, producers(bad)
    sources = flow.upstream(flow.model.graph.outputs, makers.__contains__)
    place = "in a weight"
    if first := next((value for value in bad if value in sources), None):
        node = first.producer()
        place = f"at '{written_name(node)}' ({node.op_type})" if node else f"in its input '{first.name}'"
    return f"On {sample}, the original itself gives {what} on the CPU, first {place}."
