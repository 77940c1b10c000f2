"""How far separate jobs of one unchanged model differ, beside what `compare` assumes."""

import itertools
import math
from collections import defaultdict

import numpy as np

import trtbench
from trtbench.compare import noise
from trtbench.spec.metrics import Figure

from . import models

_JOBS = 8
_MEASURES = [Figure(m, "median") for m in ("gpu_ms", "pipelined_gpu_ms", "latency_ms")]
_MEASURES += [Figure("latency_ms", "p99"), Figure("throughput_per_s"), Figure("memory_bytes")]


def measure(bench):
    onnx = models.resnet(18, dtype=np.float32).save(bench.folder / "cpu.onnx")
    cases = {
        "ResNet-18": (bench.engine("ResNet-18"),),
        "ResNet-18, graph": (bench.engine("ResNet-18"), "--cuda-graph"),
        "BERT": (bench.engine("BERT"),),
        "ResNet-50": (bench.engine("ResNet-50"),),
        "ResNet-18, CPU": (onnx, "--provider", "cpu"),
    }
    jobs = defaultdict(list)
    for _, (name, flags) in itertools.product(range(_JOBS), cases.items()):
        bench.cli("run", *flags, "-o", bench.folder / "job.json")
        jobs[name] += trtbench.load(bench.folder / "job.json").runs

    gaps = defaultdict(lambda: defaultdict(list))
    for (name, runs), figure in itertools.product(jobs.items(), _MEASURES):
        for pair in itertools.combinations(filter(figure.of, runs), 2):
            kind = noise.assumed(figure, pair)
            gap = abs(math.log(figure.of(pair[0]) / figure.of(pair[1])))
            gaps[kind][f"{name}: `{figure.key}`"].append(gap)

    bench.table("Noise between jobs", "Kind", "Assumed", "95% of pairs are within", "Noisiest case")
    for kind, own in gaps.items():
        gap, case = max((math.expm1(np.quantile(each, 0.95)), case) for case, each in own.items())
        bench.missed += gap > kind.fraction
        missed = "**missed:** " * (gap > kind.fraction)
        bench.row(kind.kind, f"{kind.fraction:.1%}", f"{missed}{gap:.1%}", case)
