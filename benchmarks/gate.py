"""The default gate: false alarms on unchanged engines, and the answers of init's suite."""

import collections
import itertools
import json
import shutil

from . import models

_MODELS = ("one kernel", "ResNet-18", "BERT", "ViT", "ConvNeXt")
_JOBS = 4


def measure(bench):
    bench.table("The default gate", "What", "Target", "Measured")
    _walk_through(bench)
    _unchanged(bench)


def _unchanged(bench):
    alarms, verdicts = 0, collections.defaultdict(collections.Counter)
    for name, graph, _ in itertools.product(_MODELS, ((), ("--cuda-graph",)), range(2)):
        engine, jobs = bench.engine(name), [bench.folder / "old.json", bench.folder / "new.json"]
        for job in jobs:
            bench.cli("run", engine, *graph, "-o", job)
        for kind, sides in (("stored", jobs), ("live", (engine, engine, *graph))):
            rows = bench.compare(*sides)[0]["comparisons"]
            alarms += any(row["failed"] for row in rows)
            verdicts[kind, "a graph" if graph else "no graph"][rows[0]["verdict"]] += 1
    bench.target("False alarms in 40 comparisons", "at most 2", alarms, alarms <= 2)
    for (kind, graph), counts in verdicts.items():
        bench.row(f"Of those, {kind} with {graph}", "", _counted(counts))


def _walk_through(bench):
    """Each job is a command of its own, against one baseline."""
    (folder := bench.folder / "models").mkdir()
    suite, baseline = bench.folder / "bench.toml", bench.folder / "main.json"
    shutil.copy(bench.engine("ViT"), folder / "vit.engine")
    bench.cli("init", folder, "-o", suite)
    bench.cli("suite", suite, "--save-baseline", baseline)
    deeper = bench.engine("ViT of 7 layers", lambda: models.vit(layers=7))
    for what, engine, wanted in (
        ("A ViT against its baseline, unchanged", bench.engine("ViT"), "same"),
        ("The same with a seventh layer", deeper, "regressed"),
    ):
        shutil.copy(engine, folder / "vit.engine")
        command = ("suite", suite, "--baseline", baseline, "--format", "json")
        jobs = [json.loads(bench.cli(*command, codes=(0, 1)).stdout) for _ in range(_JOBS)]
        (bench.results / f"gate-{wanted}.json").write_text(json.dumps(jobs[-1]))
        rows = [job["comparisons"][0] for job in jobs]
        counts = collections.Counter(row["verdict"] for row in rows)
        changes = sorted(row["ratio"] - 1 for row in rows)
        measured = f"{_counted(counts)}, from {changes[0]:+.1%} to {changes[-1]:+.1%}"
        bench.target(what, f"`{wanted}`", measured, set(counts) == {wanted})


def _counted(verdicts):
    return ", ".join(f"{count} `{verdict}`" for verdict, count in verdicts.most_common())
