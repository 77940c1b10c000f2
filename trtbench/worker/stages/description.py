"""What the result says of stages, of a generation and of a folder of samples."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from trtbench.files import dtypes
from trtbench.models.batches import batch_of
from trtbench.spec import result
from trtbench.spec.result import Dataset, Generation, Layer, Slice
from trtbench.spec.roles import PROMPTS
from trtbench.spec.shapes import Shape, Shapes, folded
from trtbench.units import format_shapes
from trtbench.worker.runtime.interface import GraphState

from .call_plan import CallPlan
from .stage import Stage
from .tokens import TokenCallPlan

_MOST_SHAPES = 16  # the rows of `dataset.by_shape`
_CONTEXTS = 8  # the rows of `generation.by_context`


def given_shapes(stages: Sequence[Stage], sample: int) -> dict[str, Shape]:
    """Those of the inputs that a caller gives. Two decoders with unlike caches then compare."""
    shapes = {}
    for stage in stages:
        decoder = stage.resources.decoder
        hidden = set(stage.links)
        if decoder.roles:
            hidden.update(decoder.links)
            hidden.update(name for name, role in decoder.roles.items() if role not in PROMPTS)
        for name, shape in stage.call_plan(sample).shapes.items():
            if name not in hidden:
                shapes[stage.qualified(name)] = shape
    return shapes


def as_lists(shapes: Shapes) -> dict[str, list[int]]:
    return {name: list(shape) for name, shape in shapes.items()}


def elements(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def batch(stage: Stage) -> int | None:
    """The size of batch that all its samples have."""
    sizes: set[int | None] = set()
    for call_plan in stage.call_plans:
        if isinstance(call_plan, TokenCallPlan):
            sizes.add(call_plan.sequences.batch)
        else:
            sizes.add(batch_of(stage.resources.inputs, call_plan.shapes))
    return sizes.pop() if len(sizes) == 1 else None


def stage_result(stage: Stage, sample: int, graph: GraphState, memory: Mapping[str, int]) -> result.Stage:
    call_plan = stage.call_plan(sample)
    resources = stage.resources
    resident = []
    if resources.stream.is_gpu:
        links = resources.decoder.links
        fed = {*stage.links, *resources.wanted, *links, *links.values()}
        names = [tensor.name for tensor in resources.model.tensors]
        resident = [name for name in names if name in fed or not resources.copies(name)]
    outputs = [name for name in resources.outputs if name in call_plan.last]
    generated = generation(stage)
    return result.Stage(
        name=stage.source.name,
        repeat=stage.source.repeat,
        graph=graph if resources.stream.is_gpu else None,
        shapes=as_lists(call_plan.shapes),
        output_shapes={name: list(call_plan.last[name].shape) for name in outputs},
        resident=resident,
        memory_bytes=dict(memory),
        generation=replace(generated, by_context=[]) if generated else None,
    )


def layer_in_stage(layer: Layer, stage: Stage) -> Layer:
    """A pipeline's layer is named after its stage, and counts for all its repeats."""
    name = stage.source.name
    if not name:
        return layer
    repeat = stage.source.repeat
    return replace(
        layer,
        name=f"/{name}/{layer.name.lstrip('/')}",
        onnx_nodes=[f"/{name}/{node.lstrip('/')}" for node in layer.onnx_nodes],
        ms=round(layer.ms * repeat, 7) if layer.ms else layer.ms,
        mean_ms=round(layer.mean_ms * repeat, 7) if layer.mean_ms else layer.mean_ms,
    )


def _past_tokens(call_plan: CallPlan) -> int:
    if not isinstance(call_plan, TokenCallPlan):
        return 0
    return call_plan.sequences.past - call_plan.sequences.padding


def _context_after_prefill(call_plan: CallPlan) -> int:
    if not isinstance(call_plan, TokenCallPlan):
        return 1
    return _past_tokens(call_plan) + call_plan.sequences.prompt


def contexts(stage: Stage, sample: int) -> list[tuple[str, int, int]]:
    """Stretches of the context: each one's name, and its first and end among a sample's steps."""
    low = min(map(_context_after_prefill, stage.call_plans)) + 1
    high = max(_context_after_prefill(call_plan) + call_plan.count for call_plan in stage.call_plans)
    edges = sorted({low + (high - low) * part // _CONTEXTS for part in range(_CONTEXTS + 1)})
    at_first_step = _context_after_prefill(stage.call_plan(sample)) + 1
    stretches = []
    for start, end in itertools.pairwise(edges):
        name = f"{start}-{end - 1}" if end - start > 1 else str(start)
        stretches.append((name, max(start - at_first_step, 0), max(end - at_first_step, 0)))
    return stretches


def generation(stage: Stage) -> Generation | None:
    """That of the sample with the largest cache."""
    resources = stage.resources
    if not resources.settings.generates:
        return None
    decoder = resources.decoder
    largest = max(stage.call_plans, key=lambda call_plan: call_plan.state_bytes)
    cache: Literal["growing", "in-place", "fixed"] = "fixed"
    if largest.growth.moving or decoder.is_growing:
        cache = "growing"
    elif all(decoder.outputs[name].aliases for name in decoder.links.values()):
        cache = "in-place"
    chosen_by: Literal["model", "host"] | None = None
    if decoder.next_token_output:
        chosen_by = "model" if dtypes.is_integer(decoder.outputs[decoder.next_token_output].dtype) else "host"
    prompts = set()
    for call_plan in stage.call_plans:
        if isinstance(call_plan, TokenCallPlan):
            prompts.add(call_plan.sequences.prompt)
    return Generation(
        prompt_tokens=prompts.pop() if len(prompts) == 1 else None,
        new_tokens=largest.count,
        cache=cache,
        cache_tensors=len(decoder.links),
        cache_bytes=largest.state_bytes,
        chosen_by=chosen_by,
        opt_profiles=largest.profiles if resources.model.is_built else [],
        by_context=[Slice(name=name) for name, _, _ in contexts(stage, 0)],
        past_tokens=_past_tokens(largest),
    )


def shape_groups(samples: Sequence[Shapes]) -> list[str]:
    """For each sample, the name of its shape or, among many shapes, of a range of them."""
    histories = {}  # each input's shape in every sample
    for name in samples[0]:
        histories[name] = tuple(shapes[name] for shapes in samples)
    varying = [name for name in histories if len(set(histories[name])) > 1]
    # Inputs that move together have the same shapes, and the first of them stands for all.
    shown: dict[tuple[Shape, ...], str] = {}
    for name in varying or histories:
        shown.setdefault(histories[name], name)
    labels = []
    for shapes in samples:
        labels.append(format_shapes(folded({name: shapes[name] for name in shown.values()})))
    sizes = dict(zip(labels, map(elements, samples), strict=True))
    ordered = sorted(sizes, key=lambda label: (sizes[label], label))
    group_size = math.ceil(len(ordered) / _MOST_SHAPES)
    names: dict[str, str] = {}
    for start in range(0, len(ordered), group_size):
        group = ordered[start : start + group_size]
        names |= dict.fromkeys(group, f"{group[0]} to {group[-1]}" if group[1:] else group[0])
    return [names[label] for label in labels]


def dataset(samples: Sequence[Shapes], by_shape: list[Slice]) -> Dataset:
    unnamed = [sorted(shapes.values()) for shapes in samples]  # a tensor may have been renamed
    return Dataset(
        samples=len(samples),
        shapes=len({repr(shapes) for shapes in samples}),
        digest=hashlib.sha256(repr(unnamed).encode()).hexdigest()[:8],
        by_shape=by_shape,
    )


def by_shape(samples: Sequence[Shapes], groups: Sequence[str]) -> list[Slice]:
    counts = Counter(groups)
    sizes = dict(zip(groups, map(elements, samples), strict=True))
    ordered = sorted(counts, key=sizes.__getitem__)
    return [Slice(name=group, samples=counts[group]) for group in ordered]
