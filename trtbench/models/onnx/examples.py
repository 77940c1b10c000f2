"""Example sizes that an ONNX model takes, for `inspect` and `init`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtbench.models.decoder.sequences import Sequences
from trtbench.models.decoder.shapes import Decoder, usual_ranges
from trtbench.models.example_sizes import Examples, example_sizes
from trtbench.models.sizing import PartialShapes, complete, sizes_in
from trtbench.spec.description import Tensor
from trtbench.spec.dimensions import Sizes, at_bound, sized
from trtbench.spec.shapes import Shape, Shapes

from .control_inputs import shape_tensors
from .skeleton import skeleton

_EXAMPLE_VALUES = (8, 2, 1)  # for all_sizes entry of a shape tensor


def examples_for(path: Path, inputs: Sequence[Tensor], given: PartialShapes, sizes: Sizes) -> Examples:
    """Sizes for what `given` and `sizes` leave open. Without onnx, they go only by names."""
    examples = example_sizes(inputs, given, sizes)
    vectors = filter(_is_short_vector, inputs)
    integers = {tensor.name: tensor for tensor in vectors if tensor.name not in given}
    if not examples.spans and not integers:
        return examples
    try:
        from .shape_walk import parsed
    except ImportError:
        return examples
    model = parsed(path, skeleton(path))
    names = shape_tensors(model.graph, set(integers))
    shape_inputs = [tensor for name, tensor in integers.items() if name in names]
    known = sizes_in(inputs, given, sizes)
    at_opt = complete(inputs, given, known | at_bound(examples.spans), None)
    attempts = []
    for values in _values_to_try(shape_inputs, at_opt):
        attempt = replace(examples, values=values)
        attempts.append(_fitted(model, inputs, given, known, attempt))
        if attempts[-1].misfit is None:
            return attempts[-1]
    return attempts[0]


def lengths_for(path: Path, decoder: Decoder, batch: int | None = None) -> Sequences:
    """What to build a decoder for: the usual, or as much as its table of positions holds."""
    usual = usual_ranges(decoder, batch)
    ids = decoder.input_with_role("tokens")
    inputs = list(decoder.inputs.values())
    if decoder.room or not ids or ids.shape[-1:] != (-1,):
        return usual
    try:
        from .fitting import Fitting
        from .shape_walk import parsed
    except ImportError:
        return usual

    def prefill(sizes: Sizes) -> Shapes:
        given = decoder.shapes(replace(usual, **sizes), 0, sizes["prompt"])
        return complete(inputs, given, at_bound(example_sizes(inputs, given, {}).spans), None)

    fitting = Fitting(parsed(path, skeleton(path)), prefill)
    longest = fitting.farthest({}, "prompt", range(1, usual.context + 1))
    if longest in (1, usual.context):  # at 1, it is not the length that the model refuses
        return usual
    return replace(usual, prompt=longest // 2, new=longest - longest // 2)


def _is_short_vector(tensor: Tensor) -> bool:
    is_fixed = len(tensor.shape) <= 1 and -1 not in tensor.shape
    return tensor.dtype in ("int32", "int64") and is_fixed


def _values_to_try(shape_inputs: Sequence[Tensor], shapes: Shapes) -> Iterator[dict[str, Shape]]:
    """Values for the shape tensors: one number throughout, then each input's shape or its size."""
    if not shape_inputs:
        yield {}
        return
    lengths = {tensor.name: math.prod(tensor.shape) for tensor in shape_inputs}
    for value in _EXAMPLE_VALUES:
        yield {name: (value,) * length for name, length in lengths.items()}
    for shape in shapes.values():  # which a Reshape may take
        values = {}
        for name, length in lengths.items():
            flat = (*[1] * (length - 1), math.prod(shape))
            values[name] = shape if len(shape) == length else flat
        yield values


def _fitted(model: Any, inputs: Sequence[Tensor], given: PartialShapes, known: Sizes, examples: Examples) -> Examples:
    """The examples, changed until the model takes them, or else with their `misfit`."""
    from .fitting import Fitting

    def shapes_at(sizes: Sizes) -> Shapes:
        all_sizes = {**known, **sizes}
        shapes = complete(inputs, {**given, **sized(examples.shapes, all_sizes)}, all_sizes, None)
        return shapes | examples.values

    # An image stays square if it can, and a batch changes last.
    singles = sorted(examples.spans, key=lambda name: name in examples.batches)
    fitting = Fitting(model, shapes_at)
    spans = fitting.fitted(examples.spans, examples.sides + [[name] for name in singles])
    misfit = None
    if unmet := fitting.first_unmet(at_bound(spans)):
        node = unmet.node
        misfit = f"the {node.op_type} node '{node.name or node.output[0]}'"
    return replace(examples, spans=spans, misfit=misfit)
