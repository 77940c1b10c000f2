"""Whether the layer table adds up."""

from .harness import median_us


def _total_us(run):
    return sum(layer["ms"] for layer in run["layers"]) * 1e3


def measure(bench):
    columns = ("`gpu_ms`, µs", "CUPTI's rows (target: within 10%)", "`IProfiler`'s rows")
    bench.table("Layers under a graph", "Model", *columns, "Charged to a layer (target: 98%)")
    for name in ("ResNet-18", "BERT", "ResNet-50", "branching"):
        engine = bench.engine(name)
        kept = bench.results / f"{engine.stem}-layers.json"
        traced = bench.run(engine, "--require-graph", "--layer-method", "cupti", "-o", kept)
        profiled = bench.run(engine, "--iterations", "10", "--layer-method", "profiler")
        whole, rows = median_us(traced, "gpu_ms"), _total_us(traced)
        named = rows / (rows + traced["layer_profile"]["unattributed_ms"] * 1e3)
        met = abs(rows / whole - 1) <= 0.1 and named >= 0.98
        bench.missed += not met
        streams = traced["engine"]["aux_streams"]
        bench.row(
            name + (f", {streams} auxiliary streams" if streams else "") + ("" if met else " **missed**"),
            f"{whole:.1f}",
            f"{rows:.1f} ({rows / whole - 1:+.1%})",
            f"{_total_us(profiled):.1f} ({_total_us(profiled) / whole - 1:+.0%})",
            f"{named:.1%}",
        )
