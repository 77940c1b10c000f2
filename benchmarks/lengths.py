"""Requests of different lengths: `capacity` on the GPU, and real batches of MiniLM on the CPU."""

import itertools
import json
import os
import re
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from trtbench import LoadSettings, RunSettings
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.spec.traffic import Traffic

from . import models
from .harness import ROOT

_LIMIT_MS, _MAX_BATCH = 10, 64
_GRID = ((64, 512), (32, 128, 512), (32, 64, 128, 256, 512), (24, 48, 64, 128, 256, 512))


def measure(bench):
    bench.table("Log-normal lengths at a p99 of 10 ms", "Figure", "Target", "Measured")
    model, folder = models.masked_encoder().save(bench.folder / "masked.onnx"), bench.folder / "lengths"
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    for index, length in enumerate([512, *rng.lognormal(np.log(40), 0.8, 499).clip(8, 512)]):
        ids = rng.integers(100, size=(1, round(length)))
        np.savez(folder / f"{index}.npz", ids=ids, mask=np.ones_like(ids))
    common = (model, "--input", folder, "--max-p99", f"{_LIMIT_MS}ms", "--require-graph")

    def capacity():
        kept = f"--output={bench.results / 'lengths.txt'}"
        done = bench.cli("capacity", *common, "--format", "json", kept)
        return json.loads(done.stdout), done.seconds

    result, seconds = capacity()
    run = result["runs"][0]
    load, rate = run["load"], run["load"]["capacity_per_s"]
    bench.row(f"The first `capacity`, in {seconds:.0f} s", "", result["conclusion"])
    padded = load["padded_to_longest"]
    padded = padded.get("capacity_per_s", padded["ceiling_per_s"])
    measured = f"{rate / padded:.2f} times {padded:,.0f}/s"
    bench.target("Its traffic over padding to 512", "3 times", measured, rate >= 3 * padded)

    chosen = ("--buckets", ",".join(map(str, load["buckets"])), "--max-batch", load["max_batch"])
    chosen += ("--max-delay", f"{load['max_delay_ms']}ms", "--streams", run["method"]["streams"])
    engine = bench.folder / "masked.engine"
    bench.cli(*load["build_command"].split()[1:], "-o", engine)
    traffic = ("--rate", f"{0.95 * rate}/s", "--seed", "9", "--duration", "3s")
    fresh = bench.json("run", engine, *common[1:], *chosen, *traffic, codes=(0, 1))
    (p99,) = fresh["runs"][0]["limits"]
    what = "p99 of a fresh run at 95%, on the engine of its `build` command"
    bench.target(what, "at most 10 ms", f"{p99['value']:.2f} ms", p99["passed"])

    _, seconds = capacity()
    bench.target("Time to choose, warm", "at most 180 s", f"{seconds:.0f} s", seconds <= 180)

    os.environ["XDG_CACHE_HOME"] = bench.environment["XDG_CACHE_HOME"]
    load_settings = LoadSettings(rate_per_s=rate, max_batch=_MAX_BATCH)
    settings = RunSettings(inputs=(str(folder),), buckets=(512,), require_graph=True, streams=3, load=load_settings)
    with Harness() as harness, harness.serving(Case("", model, settings), "") as serving:
        for buckets in dict.fromkeys([tuple(load["buckets"]), *_GRID]):
            better = "; ".join(_holding(serving, buckets, rate / 0.95))
            what = f"Settings of a grid that hold 5% more, with buckets of {buckets}"
            bench.target(what, "none", better or "none", not better)


def _holding(serving, buckets, rate):
    for batch, streams in itertools.product((16, 32, _MAX_BATCH), (1, 2, 3)):
        full = Traffic(count=int(rate / 5), max_batch=batch, streams=streams, buckets=buckets)
        for delay in (0, 1, 2, 4) if serving.probe(full).load.achieved_per_s > 0.9 * rate else ():
            traffic = replace(full, rate_per_s=rate, max_delay_s=delay / 1e3)
            # A second flatters a full queue, so it must also last as long as the answer's own run.
            probes = (serving.probe(replace(traffic, count=int(rate * seconds))) for seconds in (1, 4))
            if all(not each.load.overloaded and each.metrics["request_ms"].p99 <= _LIMIT_MS for each in probes):
                yield f"batch {batch}, {delay} ms, {streams} streams"
                break


def sentences(folder, count=300):
    """MiniLM's path, and sentences of this project's docs, which are saved in the folder."""
    from huggingface_hub import hf_hub_download

    repository = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Path(hf_hub_download(repository, "tokenizer.json")).read_text(encoding="utf-8")
    vocabulary = json.loads(tokenizer)["model"]["vocab"]
    text = " ".join(path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("docs/*.md")))
    folder.mkdir()
    samples = []
    for index, sentence in enumerate(re.findall(r"(?<=\. )[A-Z][^.|]+\.(?=\s)", text)[:count]):
        words = ["[CLS]", *re.findall(r"\w+|\S", sentence.lower()), "[SEP]"]
        ids = np.array([[vocabulary.get(word, vocabulary["[UNK]"]) for word in words]])
        samples.append({"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0})
        np.savez(folder / f"{index:03}.npz", **samples[-1])
    return hf_hub_download(repository, "onnx/model.onnx"), samples


def _collating_rate(session, samples):
    start = time.perf_counter()
    for first in range(0, len(samples), 8):
        batch = samples[first : first + 8]
        shape = len(batch), max(sample["input_ids"].size for sample in batch)
        inputs = {name: np.zeros(shape, np.int64) for name in batch[0]}
        for (row, sample), name in itertools.product(enumerate(batch), inputs):
            inputs[name][row, : sample[name].size] = sample[name]
        session.run(None, inputs)
    return len(samples) / (time.perf_counter() - start)


def _on_the_cpu(bench):
    import onnxruntime

    bench.table("all-MiniLM-L6-v2 on 300 sentences, on the CPU", "Figure", "Target", "Measured")
    model, samples = sentences(folder := bench.folder / "sentences")
    common = (model, "--provider", "cpu", "--input", folder)
    session = onnxruntime.InferenceSession(model)
    bench.run(*common, "--batch", "8", "--save-outputs", bench.folder / "out.npz")
    saved, errors = np.load(bench.folder / "out.npz"), []
    for index, sample in enumerate(samples):
        errors.append(abs(saved[f"{index:03}/last_hidden_state"] - session.run(None, sample)[0]).max())
    what = "The largest difference from a sentence alone"
    bench.target(what, "under 1e-4", f"{max(errors):.1e}", max(errors) < 1e-4)
    _, few = sentences(short := bench.folder / "few", 64)
    ratios = []
    for _ in range(7):  # short turns, since a shared CPU's speed drifts
        ours = bench.run(*common[:-1], short, "--batch", "8")["samples_per_s"]
        ratios.append(ours / _collating_rate(session, few))
    ratio = np.median(ratios)
    measured = f"{ratio - 1:+.1%}, the median of 7 pairs on 64 of them"
    bench.target("Throughput beside a collating loop", "within 10%", measured, abs(ratio - 1) < 0.1)
    done = bench.cli("capacity", *common, "--max-p99", "200ms", "--format", "json")
    measured = f"{done.seconds:.0f} s: {json.loads(done.stdout)['conclusion']}"
    bench.target("`capacity`", "at most 180 s", measured, done.seconds <= 180)


ON_THE_CPU = SimpleNamespace(measure=_on_the_cpu)
