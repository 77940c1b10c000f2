"""How soon a plain `run` answers, and whether that answer holds."""

import json
import statistics

from .harness import median_us

_PROCESSES = 5


def measure(bench):
    bench.table("A default run", "Figure", "Target", "Measured")
    engine, path = bench.engine("ResNet-18"), bench.results / "resnet18.json"
    seconds, medians = [], []
    for _ in range(_PROCESSES):
        seconds.append(bench.cli("run", engine, "-o", path).seconds)
        medians.append(median_us(json.loads(path.read_text())["runs"][0], "gpu_ms"))
    typical = f"{statistics.median(seconds):.2f} s"
    bench.row(f"Default run of ResNet-18, median of {_PROCESSES}", "", typical)
    long = bench.run(engine, "--duration", "20s")
    gaps = [median / median_us(long, "gpu_ms") - 1 for median in medians]
    gap = max(gaps, key=abs)
    bench.target(
        f"Its median against a 20 s run, furthest of {_PROCESSES}",
        "within 0.4%",
        f"{gap:+.2%}; typically {statistics.median(gaps):+.2%}",
        abs(gap) <= 0.004,
    )
