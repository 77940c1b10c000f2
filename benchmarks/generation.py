"""Generation beside an independent loop, and its host memory over many tokens."""

import json
import statistics

import numpy as np

from . import decoders

_PROMPT, _NEW = 128, 128
_SIZE = {"layers": 8, "width": 512, "heads": 8, "vocabulary": 8000}


def measure(bench):
    bench.table("Targets of generation", "Figure", "Target", "Measured")
    for part in (beside_a_loop, in_place, many_tokens, kept_for_shapes):
        part(bench)


def growing_engine(bench):
    path = bench.folder / "decoder.engine"
    if not path.exists():
        onnx = decoders.growing(**_SIZE).save(path.with_suffix(".onnx"))
        lengths = ("--prompt-tokens", _PROMPT, "--new-tokens", _NEW)
        bench.cli("build", onnx, "--runtime", "rtx", *lengths)
        np.save(bench.folder / "prompt.npy", np.random.default_rng(0).integers(8000, size=(1, _PROMPT)))
    return path


def ours(bench, *flags):
    """The run, and its tokens."""
    engine, saved = growing_engine(bench), bench.folder / "tokens.npz"
    flags += ("--input", f"input_ids={bench.folder / 'prompt.npy'}", "--new-tokens", _NEW)
    run = bench.run(engine, *flags, "--iterations", 3, "--save-outputs", saved)
    return run, np.load(saved)["tokens"][0].tolist()


def theirs(bench, strategy="none"):
    arguments = (growing_engine(bench), bench.folder / "prompt.npy", _NEW, strategy)
    return json.loads(bench.python("-m", "benchmarks.decoding_loop", *arguments).stdout)


def beside_a_loop(bench, turns=9):
    pairs = [(ours(bench), theirs(bench)) for _ in range(turns)]
    same = all(tokens == peer["tokens"] for (_, tokens), peer in pairs)
    bench.target(f"{_NEW} tokens against the loop's", "equal", "equal" if same else "differ", same)
    own = statistics.median(run["metrics"]["inter_token_ms"]["median"] for (run, _), _ in pairs)
    other = statistics.median(peer["step_ms"] for _, peer in pairs)
    bench.target(
        "Time between tokens against the loop's",
        "0.95 to 1.05",
        f"{own / other:.2f}: {own:.3f} against {other:.3f} ms",
        abs(own / other - 1) <= 0.05,
    )


def in_place(bench):
    onnx = decoders.in_place(**_SIZE, room=_PROMPT + _NEW).save(bench.folder / "in-place.onnx")
    run = bench.run(onnx, "--runtime", "rtx", "--new-tokens", _NEW, "--require-graph")
    step = f"{run['metrics']['inter_token_ms']['median']:.3f} ms"
    bench.row("The same with an in-place cache, under a graph", "", step)


def _narrow(bench, name, graph):
    if not (engine := bench.folder / f"{name}.engine").exists():
        lengths = ("--prompt-tokens", 8, "--new-tokens", 4096)
        bench.cli("build", graph.save(engine.with_suffix(".onnx")), "--runtime", "rtx", *lengths)
    return engine


def _host_mb(bench, engine, tokens, *flags):
    once = ("--iterations", 1, "--warmup", "0s", "--share-gpu", "--new-tokens", tokens)
    return bench.run(engine, *once, *flags)["memory_bytes"]["host_peak"] / 1e6


def kept_for_shapes(bench, lengths=(64, 1024)):
    """Each run compiles afresh, so that the two lengths start alike."""
    engine = _narrow(bench, "narrow-growing", decoders.growing(8, width=16))
    np.save(prompt := bench.folder / "short-prompt.npy", np.arange(8)[None])

    def loop(tokens):
        engine.with_suffix(".engine.loop-cache").unlink(missing_ok=True)
        done = bench.python("-m", "benchmarks.decoding_loop", engine, prompt, tokens, "none", 2)
        return json.loads(done.stdout)["host_peak"] / 1e6

    peaks = [[_host_mb(bench, engine, n, "--no-runtime-cache") for n in lengths], map(loop, lengths)]
    own, other = ((many - few) / (lengths[1] - lengths[0]) for few, many in peaks)
    bench.target(
        "Host memory for each token with 16 growing cache tensors, against the loop's",
        "at most 1.05",
        f"{own / other:.2f}: {own:.2f} against {other:.2f} MB",
        own <= 1.05 * other,
    )


def many_tokens(bench):
    engine = _narrow(bench, "deep-in-place", decoders.in_place(64, width=16, room=4104))
    # The first run compiles, which takes memory of its own.
    _, few, many = (_host_mb(bench, engine, n, "--require-graph") for n in (2, 410, 4096))
    bench.target(
        "Host memory with 128 in-place cache tensors, at 4,096 tokens against 410",
        "within 2%",
        f"{many:.0f} against {few:.0f} MB",
        many <= 1.02 * few,
    )
