"""`tune` on ten models, side by side. Each winner is checked apart from the search."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np

from .rewrite_models import MODELS

_REAL = ("resnet-18", "t5-small", "minilm", "dinov2", "whisper-tiny", "flan-t5-small")
_BOUND = 0.99  # of the cosine similarity
_MADE = ("Vocos", "decoder's step", "HiFi-GAN", "speech encoder")
# The searches take turns on one GPU, so they leave out what seldom gains, and confirm in less time.
_LESS = ("--try", "rewrites,int8,fp8,int4", "--rounds", "6")


def _with_samples(bench, name):
    """A model with random weights, as `bench.pretrained` gives a real one."""
    folder = bench.folder / re.sub("[^a-z0-9]", "", name.lower())
    graph = MODELS[name]()
    rng = np.random.default_rng(0)
    for index, part in enumerate(("seen",) * 4 + ("unseen",) * 2):
        arrays = {}
        for value in graph.inputs:
            shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            arrays[value.name] = rng.standard_normal(shape, np.float32)
        (folder / part).mkdir(parents=True, exist_ok=True)
        np.savez(folder / part / f"{index}.npz", **arrays)
    graph.save(folder / "model.onnx")
    return folder


def _cosine(model, samples, saved):
    """The mean over every item of every sample, against ONNX Runtime itself."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    name, cosines = session.get_outputs()[0].name, []
    with np.load(saved) as outputs:
        for path in samples.iterdir():
            (expected,) = session.run([name], dict(np.load(path)))
            for ours, theirs in zip(outputs[f"{path.stem}/{name}"], expected, strict=True):
                ours, theirs = ours.astype(np.float64).ravel(), theirs.ravel()
                cosines.append(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs))
    return float(np.mean(cosines))


def _search(bench, name, folder):
    """The search's result, its winner's time over plain FP16's, and its cosine on new samples."""
    folder = folder or _with_samples(bench, name)
    model, seen, stem = folder / "model.onnx", ("--input", folder / "seen"), folder.name
    timed = ("--input", min((folder / "unseen").iterdir()))
    best, plain, saved = (bench.folder / f"{stem}.{end}" for end in ("plan", "engine", "npz"))
    reports = [f"--output={bench.results}/tune-{stem}.{end}" for end in ("json", "html")]
    bench.cli("tune", model, *seen, f"--accuracy=cosine={_BOUND}", "-o", best, *reports, *_LESS)
    result = json.loads((bench.results / f"tune-{stem}.json").read_text())
    print(f"{name}: {result['conclusion']}", file=sys.stderr, flush=True)
    shared = ("--share-gpu", "--no-layer-details", "--no-check")  # it is only to be timed
    bench.cli("build", model, *seen, "--precision", "fp16", "-o", plain, *shared)
    outputs = ("--input", folder / "unseen", "--save-outputs", saved)
    bench.run(best, *outputs, "--iterations", "1", "--warmup", "0s")
    row = bench.compare(plain, best, *timed, "--rounds", "4")[0]["comparisons"][0]
    return result, row, _cosine(model, folder / "unseen", saved)


def measure(bench):
    folders = bench.pretrained(_REAL) | dict.fromkeys(_MADE)
    columns = ("Model", "Winner", "Claimed", "Checked apart", "Cosine apart", "Builds", "s")
    bench.table(f"`tune` against plain FP16, for cosine={_BOUND}", *columns)
    sound, gains, quick = 0, 0, 0
    with ThreadPoolExecutor(5) as threads:
        names = {threads.submit(_search, bench, *pair): pair[0] for pair in folders.items()}
        for search in as_completed(names):
            try:
                result, row, cosine = search.result()
            except RuntimeError as error:  # the other searches are still worth their time
                bench.row(names[search], "**failed**", " ".join(str(error).split())[-400:])
                continue
            tuning, (low, high) = result["tuning"], row["interval"]
            winner = next(row for row in result["candidates"] if row["outcome"] == "chosen")
            sound += row["verdict"] != "regressed" and row["ratio"] < 1.02 and cosine >= _BOUND
            gains += tuning["confirmed"] and max(winner["ratio"], row["ratio"]) <= 0.92
            quick += tuning["seconds"] <= 300 and tuning["builds"] <= 15
            apart = f"{row['ratio'] - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"
            cells = (f"{winner['ratio'] - 1:+.1%}", apart, f"{cosine:.5f}", tuning["builds"])
            bench.row(names[search], winner["name"], *cells, f"{tuning['seconds']:.0f}")
    bench.table("`tune` on ten models", "What", "Target", "Measured")
    bench.target("Neither slower than plain FP16 nor over the bound", "10", sound, sound == 10)
    bench.target("A confirmed gain of 8% or more", "4", gains, gains >= 4)
    bench.target("Within 5 minutes of its own, and 15 builds", "10", quick, quick == 10)
