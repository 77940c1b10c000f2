"""What the result says of stages, of a generation and of a folder of samples."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from trtbench.files import dtypes
from trtbench.models.batches import batch_of
from trtbench.spec.result import Dataset, Generation, Slice
from trtbench.spec.roles import PROMPTS
from trtbench.spec.shapes import Shape, Shapes, folded
from trtbench.units import format_shapes
from trtbench.worker.stages.call_plan import CallPlan
from trtbench.worker.stages.stage import Stage
from trtbench.worker.stages.tokens import TokenCallPlan

_MOST_SHAPES, _CONTEXTS = 16, 8  # rows of their tables


def own_shapes(stage: Stage, sample: int) -> dict[str, Shape]:
    """Of the inputs that a caller gives. Two decoders with unlike caches then still compare."""
    decoder = stage.resources.decoder
    hidden = {*stage.links, *(name for name, role in decoder.roles.items() if role not in PROMPTS)}
    hidden |= decoder.links.keys() if decoder.roles else set()
    return {
        name: shape for name, shape in stage.call_plan(sample).shapes.items() if name not in hidden
    }


def all_shapes(stages: Sequence[Stage], sample: int) -> dict[str, Shape]:
    return {
        qualified(stage, name): shape
        for stage in stages
        for name, shape in own_shapes(stage, sample).items()
    }


def qualified(stage: Stage, name: str) -> str:
    return f"{stage.source.name}.{name}" if stage.source.name else name


def elements(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))


def batch(stage: Stage) -> int | None:
    """The one that all its samples have."""
    sizes = {
        own.sequences.batch
        if isinstance(own, TokenCallPlan)
        else batch_of(stage.resources.inputs, own.shapes)
        for own in stage.call_plans
    }
    return sizes.pop() if len(sizes) == 1 else None


def contexts(stage: Stage, call_plan: CallPlan) -> list[tuple[str, int, int]]:
    """Stretches of the context: each one's name, and its first and end among the steps."""

    def before_first(own: CallPlan) -> int:
        if not isinstance(own, TokenCallPlan):
            return 1
        return own.sequences.past - own.sequences.padding + own.sequences.prompt

    low = min(map(before_first, stage.call_plans)) + 1
    high = max(before_first(own) + own.count for own in stage.call_plans)
    edges = sorted({low + (high - low) * part // _CONTEXTS for part in range(_CONTEXTS + 1)})
    shift = before_first(call_plan) + 1
    return [
        (f"{start}" + f"-{end - 1}" * (end - start > 1), max(start - shift, 0), max(end - shift, 0))
        for start, end in itertools.pairwise(edges)
    ]


def generation(stage: Stage) -> Generation | None:
    if not stage.resources.settings.generates:
        return None
    decoder, call_plan = (
        stage.resources.decoder,
        max(stage.call_plans, key=lambda own: own.state_bytes),
    )
    cache: Literal["growing", "in-place", "fixed"] = "fixed"
    if call_plan.growth.moving or decoder.is_growing:
        cache = "growing"
    elif all(decoder.outputs[name].aliases for name in decoder.links.values()):
        cache = "in-place"
    prompts = {own.sequences.prompt for own in stage.call_plans if isinstance(own, TokenCallPlan)}
    by_model = decoder.chooser and dtypes.is_integer(decoder.outputs[decoder.chooser].dtype)
    return Generation(
        prompt_tokens=prompts.pop() if len(prompts) == 1 else None,
        new_tokens=call_plan.count,
        cache=cache,
        cache_tensors=len(decoder.links),
        cache_bytes=call_plan.state_bytes,
        chosen_by="model" if by_model else "host" if decoder.chooser else None,
        opt_profiles=[] if stage.resources.settings.provider else call_plan.profiles,
        by_context=[Slice(name=name) for name, _, _ in contexts(stage, call_plan)],
        past_tokens=call_plan.sequences.past - call_plan.sequences.padding
        if isinstance(call_plan, TokenCallPlan)
        else 0,
    )


def shape_groups(each: Sequence[Shapes]) -> list[str]:
    """For each sample, the name of its shape or, among many shapes, of a range of them."""
    varying = [name for name in each[0] if len({own[name] for own in each}) > 1] or list(each[0])
    # Inputs that move together have the same shape, and one of them stands for all.
    firsts = {tuple(own[name] for own in each): name for name in reversed(varying)}
    shown = [name for name in varying if name in firsts.values()]
    labels = [format_shapes(folded({name: own[name] for name in shown})) for own in each]
    sizes = dict(zip(labels, map(elements, each), strict=True))
    ordered = sorted(sizes, key=lambda label: (sizes[label], label))
    step = -(-len(ordered) // _MOST_SHAPES)
    groups = (ordered[start : start + step] for start in range(0, len(ordered), step))
    names = {x: own[0] + f" to {own[-1]}" * (len(own) > 1) for own in groups for x in own}
    return [names[label] for label in labels]


def dataset(each: Sequence[Shapes], groups: Sequence[str]) -> Dataset:
    plain = [sorted(own.values()) for own in each]  # a tensor may have been renamed
    counts = Counter(groups)
    sizes = dict(zip(groups, map(elements, each), strict=True))
    return Dataset(
        samples=len(each),
        shapes=len({repr(own) for own in each}),
        digest=hashlib.sha256(repr(plain).encode()).hexdigest()[:8],
        by_shape=[Slice(name=x, samples=counts[x]) for x in sorted(counts, key=sizes.__getitem__)],
    )
