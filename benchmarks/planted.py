"""Whether `compare --layers` finds under one percent in one layer, and names that layer."""

import functools
import statistics

from . import models

_TRIES = 10
_LEAST, _MOST = 0.005, 0.01
# What a change costs depends on the card, so these are tried in turn for one of the right size.
_CHANGES = {
    "ResNet-50": ("ResNet-50, batch 1", functools.partial(models.resnet, 50), [(3, 5), (3, 7), (5, 5), (5, 7), (7, 7)]),
    "BERT": ("BERT", models.bert, [4, 5, 6, 7, 8, 12]),
}


def measure(bench):
    bench.table("A planted change, at a threshold of 0.2%", "Figure", "Target", "Measured")
    for name, (base_name, make, candidates) in _CHANGES.items():
        base = bench.engine(base_name)
        planted, new = _of_the_right_size(bench, name, base, make, candidates)
        kept = bench.results / f"{base.stem}-planted.json"
        flags = ("--require-graph", "--layers", "--threshold", "0.2%", "-o", kept)
        tries = [bench.compare(base, new, *flags) for _ in range(_TRIES)]
        size = statistics.median(result["comparisons"][0]["ratio"] - 1 for result, _ in tries)
        found = sum(_is_found(result, models.PLANTED_IN[name]) for result, _ in tries)
        seconds = statistics.median(each for _, each in tries)
        bench.target(
            f"{name}: the size of the change",
            f"{_LEAST:.1%} to {_MOST:.0%}",
            f"{size:+.2%}, with {planted}",
            _LEAST <= size <= _MOST,
        )
        bench.target("`regressed`, with that layer first", f"9 in {_TRIES}", found, found >= 9)
        bench.target("Its median time", "at most 15 s", f"{seconds:.1f} s", seconds <= 15)


def _of_the_right_size(bench, name, base, make, candidates):
    tried = []
    for planted in candidates:
        new = bench.engine(f"{name} planted {planted}", functools.partial(make, planted=planted))
        result, _ = bench.compare(base, new, "--require-graph", "--rounds", "10")
        size = result["comparisons"][0]["ratio"] - 1
        tried.append((abs(size - (_LEAST + _MOST) / 2), planted, new))
        if size > _LEAST:
            break
    return min(tried)[1:]


def _is_found(result, scope):
    first = result["layer_findings"][0]
    there = any(node.startswith(f"{scope}/") for node in first["onnx_nodes"])
    verdicts = {result["comparisons"][0]["verdict"], first.get("verdict")}
    return there and verdicts == {"regressed"}
