"""Loading the stages of a pipeline, linking them, and planning each sample's calls."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trtbench.errors import InputError
from trtbench.files.arrays import SavedArray
from trtbench.files.samples import check_size
from trtbench.models.decoder.links import stage_links
from trtbench.models.decoder.unknown_inputs import check_unknown
from trtbench.models.pipeline import naming_stage
from trtbench.spec.description import Tensor
from trtbench.spec.protocol import LinkedShapes, StageSource
from trtbench.spec.shapes import Shapes, fits
from trtbench.units import format_shape
from trtbench.worker.batching.batch_feed import BatchFeed
from trtbench.worker.batching.library import SampleLibrary, library_of
from trtbench.worker.runtime.buffer import Port
from trtbench.worker.runtime.feed import Feed, feeds_of, naming_sample, note_generated
from trtbench.worker.runtime.interface import LoadedModel
from trtbench.worker.runtime.stream import WorkStream
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.workloads.ready_model import new_stream

from .call_plan import CallPlan
from .resources import StageResources
from .tokens import TOKENS, TokenCallPlan

LoadModel = Callable[[WorkerContext, Any], LoadedModel]
Links = Mapping[str, tuple[str, str]]  # the stage and the output that feed each input
Ports = Mapping[str, Port]  # where one sample's linked inputs lie


@dataclass
class Stage:
    """One model of a pipeline, or a lone one that is run call by call, on one stream."""

    source: StageSource  # its file, its name and its settings
    resources: StageResources  # what its samples share
    links: Links  # its inputs that earlier stages feed
    call_plans: list[CallPlan]  # one for each sample, or one for them all
    samples: list[str]  # their names, or one empty name if there is no folder
    library: SampleLibrary | None = None  # if each call plan is a batch of its rows

    def call_plan(self, sample: int) -> CallPlan:
        return self.call_plans[sample % len(self.call_plans)]

    def qualified(self, tensor: str) -> str:
        """A tensor's name in the result."""
        return f"{self.source.name}.{tensor}" if self.source.name else tensor

    def on(self, stream: WorkStream) -> "Stage":
        """The same on another stream, for a stage with no links and no tokens."""
        resources = self.resources.on(stream)
        call_plans = [CallPlan(resources, call_plan.feed, {}, self.source.repeat) for call_plan in self.call_plans]
        return replace(self, resources=resources, call_plans=call_plans)


def plan_stages(sources: Sequence[StageSource], worker: WorkerContext, load: LoadModel) -> list[Stage]:
    return _plan(sources, worker, load, None)[0]


def linked_shapes(request: LinkedShapes, worker: WorkerContext, load: LoadModel) -> list[Shapes]:
    """What these stages give to the next, for each sample."""
    stages, ports = _plan(request.stages, worker, load, request)
    for stage in stages:
        stage.resources.model.keep_compiled()
    return list(map(_shapes, ports))


def _plan(
    sources: Sequence[StageSource], worker: WorkerContext, load: LoadModel, following: LinkedShapes | None
) -> tuple[list[Stage], list[Ports]]:
    """The stages, and what they give to a `following` one, which is not loaded."""
    stream = new_stream(worker)
    models = []
    outputs: dict[str, list[str]] = {}  # by stage
    all_links: list[Links] = []
    for source in sources:
        with naming_stage(source.name):
            model = load(worker.for_other_model(source.settings), source.source)
            inputs = [tensor.name for tensor in model.inputs]
            all_links.append(stage_links(source.links, inputs, outputs))
        models.append(model)
        outputs[source.name] = [tensor.name for tensor in model.outputs]
        if source.settings.generates:
            outputs[source.name].append(TOKENS)
    if following:
        with naming_stage(following.next.name):
            inputs = [tensor.name for tensor in following.inputs]
            all_links.append(stage_links(following.next.links, inputs, outputs))
    stages: dict[str, Stage] = {}
    samples = [""]
    for source, model, links in zip(sources, models, all_links, strict=False):
        with naming_stage(source.name):
            ports = _ports(stages, links, model.tensors)
            model.choose_profiles(list(map(_shapes, ports)))
            resources = StageResources(source.name, model, stream, _wanted(source.name, all_links))
            stages[source.name] = _planned(source, resources, links, ports, samples)
        samples = stages[source.name].samples
    if not following:
        return list(stages.values()), []
    with naming_stage(following.next.name):
        return list(stages.values()), _ports(stages, all_links[-1], following.inputs)


def _wanted(stage: str, all_links: Sequence[Links]) -> set[str]:
    """The outputs of this stage that others read."""
    wanted: set[str] = set()
    for links in all_links:
        wanted.update(output for source, output in links.values() if source == stage)
    return wanted


def _shapes(ports: Ports) -> Shapes:
    return {name: port.layout.shape for name, port in ports.items()}


def _ports(stages: Mapping[str, Stage], links: Links, tensors: Sequence[Tensor]) -> list[Ports]:
    """Where a stage with these links and tensors finds its linked inputs, for each sample."""
    inputs = {tensor.name: tensor for tensor in tensors if tensor.mode == "input"}
    count = max((len(stages[stage].call_plans) for stage, _ in links.values()), default=1)
    by_sample: list[Ports] = []
    for sample in range(count):
        ports = {}
        for name, (stage, output) in links.items():
            ports[name] = stages[stage].call_plan(sample).port(output)
            _check_link(f"{stage}.{output}", ports[name], inputs[name])
        by_sample.append(ports)
    return by_sample


def _check_link(output: str, port: Port, tensor: Tensor) -> None:
    layout = port.layout
    if layout.dtype == tensor.dtype and fits(layout.shape, tensor.shape) and not tensor.on_host:
        return
    taken = f"{tensor.dtype} {format_shape(tensor.shape)}"
    if tensor.on_host:
        taken += " on the host"
    if -1 in tensor.shape:
        taken += " (-1 is dynamic)"
    raise InputError(
        f"The link from '{output}' does not fit: that is {layout.dtype} "
        f"{format_shape(layout.shape)}, and '{tensor.name}' takes {taken}."
    )


def _check_inputs(resources: StageResources, feed: Feed, links: Links) -> None:
    """Refuse values that must not be made up, and say which others are."""
    decoder = resources.decoder
    warn = resources.model.worker.warn
    shapes = feed.given_shapes()
    given = set(links)
    for name, tensor in decoder.inputs.items():
        if feed.source(name) is not None or (tensor.is_shape_tensor and name in shapes):
            given.add(name)
    check_unknown(decoder, given, warn)
    unfed = [name for name in feed.generated if name not in links and name not in decoder.links]
    note_generated([name for name in unfed if decoder.role(name) in (None, "data")], warn)
    if folded := [name for name in decoder.links if decoder.may_fold_heads(name)]:
        warn("inputs-generated", decoder.heads_remedy(folded[0]))  # shown if the model fails
    if embeddings := decoder.input_with_role("embeddings"):
        warn(
            "inputs-not-advanced",
            f"The model takes embeddings, and their table is not at hand, so every step gets the "
            f"prompt's last row of '{embeddings.name}'. The tokens after the first are not the "
            "model's own text.",
        )


def _check_folder_size(feeds: Mapping[str, Feed], inputs: Sequence[Tensor]) -> None:
    """A compressed file holds far more than its size."""
    elements = 0
    for feed in feeds.values():
        for tensor in inputs:
            source = feed.source(tensor.name)
            if isinstance(source, SavedArray):
                elements += math.prod(source.shape)
    check_size("the folder", elements)


def _planned(
    source: StageSource, resources: StageResources, links: Links, ports: Sequence[Ports], earlier_samples: list[str]
) -> Stage:
    feeds = feeds_of(resources.inputs, source.settings)
    has_folder = any(feeds)
    samples = list(feeds) if has_folder else earlier_samples
    if any(earlier_samples) and samples != earlier_samples:
        raise InputError(
            "Its folder has other samples than an earlier stage's.", "Give every folder the same file names."
        )
    first = next(iter(feeds.values()))
    for name in links:
        if first.source(name) is not None:
            raise InputError(f"'{name}' is fed by an earlier stage, and is given an input too.")
    if has_folder:
        _check_folder_size(feeds, resources.inputs)
    if library := library_of(resources.inputs, source.settings, feeds):
        return _in_batches(source, resources, library)
    _check_inputs(resources, first, links)
    # Either may be one for all the samples.
    count = max(len(feeds), len(ports))
    endless = zip(itertools.cycle(feeds.values()), itertools.cycle(ports))
    pairs = list(itertools.islice(endless, count))
    distinct = {repr((feed.given_shapes(), _shapes(linked))) for feed, linked in pairs}
    resources.shapes = len(distinct)
    kind = TokenCallPlan if resources.decoder.roles else CallPlan
    call_plans = []
    for sample, (feed, linked) in zip(samples, pairs, strict=False):
        with naming_sample(sample if count > 1 else ""):
            call_plans.append(kind(resources, feed, linked, source.repeat))
    return Stage(source, resources, links, call_plans, samples)


def _in_batches(source: StageSource, resources: StageResources, library: SampleLibrary) -> Stage:
    """A lone model, with a call plan for each batch that its samples make."""
    if source.name or resources.carried:
        raise InputError(
            f"The samples of {'a pipeline' if source.name else 'a model with --feed'} cannot be "
            "put together in batches, or padded.",
            "Leave out --max-batch, --buckets and --pad, and save each sample as a whole batch.",
        )
    resources = StageResources("", resources.model, resources.stream, (), library.settings)
    _check_inputs(resources, next(iter(library.feeds.values())), {})
    if library.buckets and library.buckets[-1] > (longest := library.distinct_lengths[0][-1]):
        message = f"The last of --buckets may be too long for the model. The longest request is {longest}."
        resources.model.worker.warn("long-bucket", message)
    feeds = [BatchFeed(library, rows, extent) for rows, extent in library.closed_loop()]
    resources.shapes = len({feed.extent for feed in feeds})
    if source.settings.load.is_open and library.lengths_vary and not library.buckets:
        resources.shapes = library.shapes_under_traffic  # so that both run the same kernels
    kind = TokenCallPlan if resources.decoder.roles else CallPlan
    call_plans = [kind(resources, feed, {}, source.repeat) for feed in feeds]
    samples = [library.rows[feed.rows[0]].sample for feed in feeds]
    return Stage(source, resources, {}, call_plans, samples, library)
