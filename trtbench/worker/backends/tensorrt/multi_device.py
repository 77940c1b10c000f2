"""What a multi-device engine needs, and what to say when it does not get it."""

import mmap
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trtbench.errors import InputError, MachineError, NeedsRanks, TrtbenchError
from trtbench.files.disk import open_input
from trtbench.spec.plan import Plan
from trtbench.spec.settings import RunSettings
from trtbench.units import plural
from trtbench.worker.cuda.gpu import count_gpus

SIGNS = r"nccl|multi.?device|communicator|distComm|world_size"
_IN_THE_LOG = re.compile(r"world_size used during compilation \((\d+)\)")
_IN_THE_PLAN = re.compile(rb"\n  world_size = (\d{1,6})\n")


def allow_ranks(api: Any, network: Any, config: Any) -> None:
    """TensorRT 10.16 builds a network that spans GPUs only under a preview feature."""
    feature = getattr(api.PreviewFeature, "MULTIDEVICE_RUNTIME_10_16", None)
    if feature is not None and spans_gpus(api, network):
        config.set_preview_feature(feature, True)


def spans_gpus(api: Any, network: Any) -> bool:
    for index in range(network.num_layers):
        layer = network.get_layer(index)
        if layer.type == api.LayerType.DIST_COLLECTIVE:
            return True
        if layer.type == api.LayerType.ATTENTION_INPUT:
            layer.__class__ = api.IAttentionInputLayer  # the bindings give only an ILayer
            if layer.attention.num_ranks > 1:
                return True
    return False


def world_size(plan: Plan) -> int | None:
    """A plan's ranks, for messages only. No API tells, but TensorRT-RTX's plans have it as text."""
    with open_input(Path(plan.path)) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        match = _IN_THE_PLAN.search(mapped, plan.offset, plan.offset + plan.size)
        return int(match[1]) if match else None


def _needs(plan: Plan, size: int | None) -> str:
    if size is None:
        return f"{plan.source} spans several GPUs, and needs a rank on each"
    return f"{plan.source} is a multi-device engine, which needs {size} ranks on {size} GPUs"


def check_gpus(plan: Plan, settings: RunSettings) -> None:
    """Fail, with what the plan needs, unless every rank has its GPU."""
    count = count_gpus()
    if max(settings.held_devices) < count:
        return
    size = world_size(plan)
    gpus = "GPUs " if len(settings.held_devices) > 1 else "GPU "
    gpus += ", ".join(map(str, settings.held_devices))
    needs = f"{_needs(plan, size)}. " if size else ""
    raise MachineError(
        f"{needs}--ranks {settings.ranks} would use {gpus}, but this machine shows {plural(count, 'GPU')}.",
        "Each rank needs a GPU of its own. `trtbench doctor` lists them.",
    )


def explain(plans: Sequence[Plan], ranks: int | None, words: str) -> TrtbenchError | None:
    """The error for TensorRT's `words`, if they mean that one of these plans lacks its ranks."""
    if not plans or not re.search(SIGNS, words, re.IGNORECASE):
        return None
    plan = next(filter(world_size, plans), plans[-1])
    size = world_size(plan) or None
    if logged := _IN_THE_LOG.search(words):
        size = int(logged[1])
    if ranks is None:
        remedy = f"Add --ranks {size or 'N, with the number that it was built for'}."
        return NeedsRanks(f"{_needs(plan, size)}.{words}", remedy, size)
    if size not in (None, ranks):
        message = f"{_needs(plan, size)}, but --ranks is {ranks}.{words}"
        return InputError(message, f"Use --ranks {size}.")
    return None
