"""Made-up layers and runs, and what `compare` says of them."""

import statistics

from trtbench.compare.comparison import PairToJudge, compare_cases
from trtbench.compare.pairing import Pair
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.result import Layer, LayerProfile, LayerTensor, Process, Result, Run, Summary


def layer(name, ms, *nodes, shape=None, **fields):
    outputs = [LayerTensor(shape=shape)] if shape else []
    return Layer(name=name, ms=ms, onnx_nodes=list(nodes), outputs=outputs, **fields)


def profile(layers):
    return Run(name="net", layers=layers, layer_profile=LayerProfile(method="cupti"))


def measured(names, times):
    """A run whose processes took these times for their layers, and their sum in all."""
    processes = [Process(metrics={"gpu_ms": Summary(median=sum(row))}, layer_ms=list(row)) for row in times]
    means = [statistics.fmean(column) for column in zip(*times, strict=True)]
    return Run(
        name="net",
        metrics={"gpu_ms": Summary(median=statistics.geometric_mean(map(sum, times)))},
        layers=[layer(f"kernel{name}", ms, name) for name, ms in zip(names, means, strict=True)],
        layer_profile=LayerProfile(method="cupti"),
        processes=processes,
    )


def compared(base, new, live=False, **settings):
    case = PairToJudge(Pair("net", base, new, live), CompareSettings(**settings), layers=True)
    return compare_cases([case], Result(runs=[]))


def changes(base, new):
    return compared([profile(base)], [profile(new)]).layer_changes
