"""Open-loop load beside MLPerf LoadGen, the loop's lateness, and `capacity` beside a full grid."""

import json

from . import models

_GRAPH = "--require-graph"
_LIMIT_MS, _SECONDS = 10, 5


def _served(bench, engine, rate, *flags, **options):
    return bench.json("run", engine, "--rate", f"{rate}/s", _GRAPH, *flags, **options)["runs"][0]


def measure(bench):
    bench.table("Targets of serving, under a graph", "Figure", "Target", "Measured")
    for part in (beside_loadgen, lateness, capacity, million):
        part(bench)


def beside_loadgen(bench):
    engine = bench.engine("ResNet-50, batch 1")
    rate = round(_served(bench, engine, 1e6)["load"]["achieved_per_s"] / 2)
    ours = _served(bench, engine, rate, "--duration", f"{_SECONDS}s")["metrics"]
    peer = bench.python("-m", "benchmarks.peers", "loadgen", engine, rate, _SECONDS)
    theirs = json.loads(peer.stdout.splitlines()[-1])
    for name in ("median", "p99"):
        own, other = ours["request_ms"][name], theirs[name]
        bench.target(
            f"Request {name} against LoadGen's, ResNet-50 at {rate}/s with no batching",
            "within 10%",
            f"{own / other - 1:+.1%}: {own:.3f} against {other:.3f} ms",
            abs(own / other - 1) <= 0.1,
        )
    service = f"{ours['service_ms']['median']:.3f} against {theirs['service']:.3f} ms"
    bench.row("The median service within each", "", service)


def lateness(bench):
    for streams in (1, 2):
        flags = ("--max-batch", "8", "--max-delay", "0.2ms", "--streams", streams)
        load = _served(bench, dynamic_kernel(bench), 20_000, *flags)["load"]
        late = load["late_p99_ms"] * 1e3
        bench.target(
            f"The loop's lateness at p99, 20,000/s in batches of {load['mean_batch']:.1f}, --streams {streams}",
            "under 20 µs",
            f"{late:.1f} µs",
            late < 20 and not load["overloaded"],
        )


def dynamic_kernel(bench):
    ranges = ("--min-shapes", "1x1024", "--opt-shapes", "8x1024", "--max-shapes", "8x1024")
    return bench.engine("one kernel, dynamic", lambda: models.one_kernel("batch"), ranges)


def capacity(bench):
    engine, limit = bench.engine("ResNet-50"), ("--max-p99", f"{_LIMIT_MS}ms")
    _served(bench, engine, 1000, "--max-batch", "32", "--iterations", "10")  # which compiles each batch size
    kept = (f"--output={bench.results / f'capacity.{kind}'}" for kind in ("json", "html", "txt"))
    done = bench.cli("capacity", engine, *limit, _GRAPH, "--format", "json", *kept)
    result = json.loads(done.stdout)
    load, streams = result["runs"][0]["load"], result["runs"][0]["method"]["streams"]
    bench.row("`capacity` of ResNet-50", "", result["conclusion"])
    bench.target("Its time", "at most 20 s", f"{done.seconds:.1f} s", done.seconds <= 20)
    flags = ("--max-batch", load["max_batch"], "--max-delay", f"{load['max_delay_ms']}ms")
    flags += ("--streams", streams, "--seed", "9", "--duration", f"{_SECONDS}s")
    run = _served(bench, engine, 0.95 * load["capacity_per_s"], *flags, *limit, codes=(0, 1))
    (p99,) = run["limits"]
    bench.target("p99 of a fresh run at 95%", "at most 10 ms", f"{p99['value']:.2f} ms", p99["passed"])
    grid = bench.python("-m", "benchmarks.grid", engine, 1.1 * load["capacity_per_s"], _LIMIT_MS)
    count, *better = grid.stdout.splitlines()
    what = f"Settings that hold 110%, in a grid of {count}"
    bench.target(what, "none", "; ".join(better) or "none", not better)


def million(bench):
    flags = ("run", dynamic_kernel(bench), _GRAPH, "--rate", "200000/s", "--max-batch", "8")
    runs = [bench.cli(*flags, "--iterations", n, "--format", "json") for n in (1000, 1_000_000)]
    if json.loads(runs[1].stdout)["runs"][0]["load"]["requests"] < 1_000_000:
        raise RuntimeError("The run was overloaded, and ended before its million requests.")
    few, many = (each.peak_bytes / 1e6 for each in runs)
    measured = f"{many:.0f} MB, against {few:.0f} MB for 1,000"
    bench.target("Host memory for a million requests", "under 300 MB", measured, many < 300)
