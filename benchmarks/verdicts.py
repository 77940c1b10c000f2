"""How soon `compare` reaches a resolution, beside its floor."""

import statistics

_REPEATS = 3
_CASES = (
    ("ResNet-18", True, 0.002, 8),
    ("ResNet-18", True, 0.001, 20),
    ("ResNet-50, batch 1", True, 0.002, 10),
    ("ResNet-18", False, 0.005, 12),
    ("ConvNeXt", False, 0.005, 12),
)


def half_width(row):
    return (row["interval"][1] / row["interval"][0]) ** 0.5 - 1


def measure(bench):
    bench.table(f"Speed of `compare`, median of {_REPEATS}", "Figure", "Target", "Measured")
    for name, graph, resolution, most_s in _CASES:
        _case(bench, name, graph, resolution, most_s)
    floor = bench.python("-m", "benchmarks.bare_processes", 34).stdout.strip()
    bench.row("34 processes that only start CUDA and end", "", f"{floor} s")


def _case(bench, name, graph, resolution, most_s):
    engine, flags = bench.engine(name), ("--require-graph",) * graph
    asked = ("--resolution", f"{resolution * 100:g}%")
    ours = [bench.compare(engine, engine, *flags, *asked) for _ in range(_REPEATS)]
    rows, seconds = [result["comparisons"][0] for result, _ in ours], [each for _, each in ours]
    typical, widest = statistics.median(seconds), max(map(half_width, rows))
    what = f"{name}, {'graph' if graph else 'no graph'}, at {resolution:.1%}"
    rounds = ", ".join(str(row["count"]) for row in rows)
    bench.target(
        what,
        f"at most {most_s} s",
        f"{typical:.1f} s (slowest {max(seconds):.1f}); {rounds} rounds; ±{widest:.2%} at most",
        typical <= most_s and widest <= resolution,
    )
