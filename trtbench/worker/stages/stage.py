"""Opening the stages of a pipeline, linking them, and planning each sample's call plan."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

from trtbench.errors import InputError
from trtbench.files.arrays import SavedArray
from trtbench.files.samples import check_size
from trtbench.models.decoder.links import stage_links
from trtbench.models.decoder.unknown_inputs import check_unknown
from trtbench.models.pipeline import naming_stage
from trtbench.spec.description import Tensor
from trtbench.spec.protocol import StageSource
from trtbench.spec.shapes import Shapes, fits
from trtbench.units import format_shape
from trtbench.worker.runtime.feed import Feed, feeds_of, naming_sample, note_generated
from trtbench.worker.runtime.network import Network
from trtbench.worker.runtime.place import Place
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.stages.call_plan import CallPlan
from trtbench.worker.stages.resources import Port, StageResources
from trtbench.worker.stages.tokens import TOKENS, TokenCallPlan

Opener = Callable[[WorkerContext, StageSource, Place], Network]
Links = Mapping[str, tuple[str, str]]


@dataclasses.dataclass
class Stage:
    """It has one call plan for each of the `samples`, by name, or one for them all."""

    source: StageSource
    resources: StageResources
    links: Links
    call_plans: list[CallPlan]
    samples: list[str]

    def call_plan(self, sample: int) -> CallPlan:
        return self.call_plans[sample % len(self.call_plans)]


def plan_stages(
    sources: Sequence[StageSource],
    worker: WorkerContext,
    place: Place,
    open_network: Opener,
    following: tuple[StageSource, Sequence[Tensor]] | None = None,
) -> tuple[dict[str, Stage], list[Shapes]]:
    """By name; and the shapes that they give to a `following` stage, which is not opened."""
    networks, outputs, links = [], dict[str, list[str]](), []
    for source in sources:
        with naming_stage(source.name):
            network = open_network(worker.for_other_model(source.settings), source, place)
            inputs = [tensor.name for tensor in network.tensors if tensor.mode == "input"]
            links.append(stage_links(source.links, inputs, outputs))
        networks.append(network)
        outputs[source.name] = [x.name for x in network.tensors if x.mode == "output"]
        outputs[source.name] += [TOKENS] * source.settings.generates
    if following:
        with naming_stage(following[0].name):
            links.append(stage_links(following[0].links, [x.name for x in following[1]], outputs))
    stages: dict[str, Stage] = {}
    for source, network, own in zip(sources, networks, links, strict=False):
        wanted = {out for each in links for stage, out in each.values() if stage == source.name}
        with naming_stage(source.name):
            ports = _ports(stages, own, network.tensors)
            network.expect(_shapes(ports))
            resources = StageResources(
                source.name, network, source.settings, place, worker.warn, wanted
            )
            stages[source.name] = _planned(source, resources, own, ports, list(stages.values()))
    if not following:
        return stages, []
    with naming_stage(following[0].name):
        return stages, _shapes(_ports(stages, links[-1], following[1]))


def _shapes(ports: Sequence[Mapping[str, Port]]) -> list[Shapes]:
    return [{name: port.layout.shape for name, port in each.items()} for each in ports]


def _ports(
    stages: Mapping[str, Stage], links: Links, tensors: Sequence[Tensor]
) -> list[dict[str, Port]]:
    """For each sample."""
    inputs = {tensor.name: tensor for tensor in tensors if tensor.mode == "input"}
    count = max((len(stages[stage].call_plans) for stage, _ in links.values()), default=1)
    found = [
        {name: stages[stage].call_plan(sample).port(out) for name, (stage, out) in links.items()}
        for sample in range(count)
    ]
    for name, layout in {(name, port.layout) for each in found for name, port in each.items()}:
        tensor = inputs[name]
        if layout.dtype != tensor.dtype or not fits(layout.shape, tensor.shape) or tensor.on_host:
            raise InputError(
                f"The link from '{'.'.join(links[name])}' does not fit: that is {layout.dtype} "
                f"{format_shape(layout.shape)}, and '{name}' takes {tensor.dtype} "
                f"{format_shape(tensor.shape)}{' on the host' * tensor.on_host}"
                f"{' (-1 is dynamic)' * (-1 in tensor.shape)}."
            )
    return found


def _check_inputs(resources: StageResources, feed: Feed, links: Links) -> None:
    """Refuse values that must not be made up, and say which others are."""
    decoder, shapes = resources.decoder, feed.given_shapes()
    given = {*links, *(name for name in decoder.inputs if feed.source(name) is not None)}
    given |= {x.name for x in resources.inputs if x.is_shape_tensor and x.name in shapes}
    check_unknown(decoder, given, resources.warn)
    random = [x for x in feed.generated if x not in (*links, *decoder.links)]
    note_generated([x for x in random if decoder.role(x) in (None, "data")], resources.warn)
    if folded := [name for name in decoder.links if decoder.may_fold_heads(name)]:
        resources.warn(
            "inputs-generated", decoder.heads_remedy(folded[0])
        )  # shown if the model fails
    if embeddings := decoder.having("embeddings"):
        resources.warn(
            "inputs-not-advanced",
            f"The model takes embeddings, and their table is not at hand, so every step gets the "
            f"prompt's last row of '{embeddings.name}'. The tokens after the first are not the "
            "model's own text.",
        )


def _planned(
    source: StageSource,
    resources: StageResources,
    links: Links,
    ports: Sequence[Mapping[str, Port]],
    earlier: Sequence[Stage],
) -> Stage:
    feeds = feeds_of(resources.inputs, source.settings)
    first, before = next(iter(feeds.values())), earlier[-1].samples if earlier else [""]
    samples = list(feeds) if any(feeds) else before
    if any(before) and samples != before:
        raise InputError(
            "Its folder has other samples than an earlier stage's.",
            "Give every folder the same file names.",
        )
    for name in (name for name in links if first.source(name) is not None):
        raise InputError(f"'{name}' is fed by an earlier stage, and is given an input too.")
    saved = (feed.source(x.name) for feed in feeds.values() for x in resources.inputs)
    sizes = (math.prod(each.shape) for each in saved if isinstance(each, SavedArray))
    check_size("the folder", sum(sizes) if any(feeds) else 0)  # a compressed file holds far more
    _check_inputs(resources, first, links)
    each = [
        (feed, ports[index % len(ports)])
        for index, feed in enumerate(list(feeds.values()) * (len(ports) if len(feeds) == 1 else 1))
    ]
    resources.shapes = len({repr((feed.given_shapes(), _shapes([own]))) for feed, own in each})
    kind = TokenCallPlan if resources.decoder.roles else CallPlan
    call_plans = []
    for name, (feed, own) in zip(samples, each, strict=False):
        with naming_sample(name if each[1:] else ""):
            call_plans.append(kind(resources, feed, own, source.repeat))
    return Stage(source, resources, links, call_plans, samples)
