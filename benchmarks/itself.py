"""Engines against themselves: how often an interval is wrong, or a layer is blamed."""

import statistics

from .verdicts import half_width

_MODELS = ("ResNet-18", "ResNet-50, batch 1", "BERT", "ConvNeXt")
_REPEATS = 5


def measure(bench):
    columns = ("Interval holds 1", "A layer is blamed", "Half-width", "Seconds")
    bench.table(f"Against itself, {_REPEATS} times each, with `--layers`", "Model", *columns)
    held = blamed = 0
    for name in _MODELS:
        for flags in (("--require-graph",), ()):
            engine = bench.engine(name)
            tries = [bench.compare(engine, engine, "--layers", *flags) for _ in range(_REPEATS)]
            rows = [result["comparisons"][0] for result, _ in tries]
            held += (holds := sum(row["interval"][0] <= 1 <= row["interval"][1] for row in rows))
            blamed += (blames := sum(_blames(result) for result, _ in tries))
            bench.row(
                f"{name}, {'graph' if flags else 'no graph'}",
                holds,
                blames,
                f"{statistics.median(map(half_width, rows)):.2%}",
                f"{statistics.median(seconds for _, seconds in tries):.1f}",
            )
    total = 2 * len(_MODELS) * _REPEATS
    bench.table(f"Targets against itself, of {total}", "Figure", "Target", "Measured")
    bench.target("The interval holds 1", f"at least {total * 9 // 10}", held, held >= 0.9 * total)
    bench.target("A layer is blamed", f"at most {total // 10}", blamed, blamed <= 0.1 * total)


def _blames(result):
    return any(row["verdict"] in ("regressed", "improved") for row in result["layer_changes"])
