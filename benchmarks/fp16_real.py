"""The speed of real models that were converted with care, beside what takes none."""

from concurrent.futures import ThreadPoolExecutor

from . import pretrained

_FP16 = ("--precision", "fp16")
# How each engine is built: from which file, and with which flags.
_BUILDS = {
    "single": ("model.onnx",),
    "blind": ("model.onnx", *_FP16, "--layer-precisions", "*:fp16", "--no-check"),
    "export": ("export16.onnx",),
    "ours": ("model.onnx", *_FP16),
}


def measure(bench):
    folders = bench.pretrained(("flan-t5-small", *pretrained.EXPORTED_IN_FP16))
    cases = {}
    with ThreadPoolExecutor() as threads:
        for name, folder in folders.items():
            others = ("export",) if name in pretrained.EXPORTED_IN_FP16 else ("single", "blind")
            for shape in ("1x80x3000",) if name == "whisper-tiny" else ("2x32", "16x256"):
                builds = [threads.submit(_build, bench, folder, shape, x) for x in (*others, "ours")]
                cases[f"{name}, {shape}"] = builds
    bench.table("Real models' speed in FP16, under a graph", "What", "Target", "Measured")
    for name, builds in cases.items():
        flags = ("--require-graph", "--rounds", "3", "--fail-on", "never")
        result, _ = bench.compare(*(build.result() for build in builds), *flags)
        runs = (result["base_runs"][0], *result["runs"])
        *others, ours = (run["metrics"]["gpu_ms"]["median"] * 1e3 for run in runs)
        if len(others) == 1:
            change = ours / others[0] - 1
            measured = f"{change:+.1%}: {ours:.0f} µs against {others[0]:.0f}"
            bench.target(f"{name}, against an FP16 export", "within 5%", measured, change <= 0.05)
        else:
            single, blind = others
            kept = (single - ours) / (single - blind)
            measured = f"{kept:.0%}: {ours:.0f} µs, against {blind:.0f}, and {single:.0f} in FP32"
            bench.target(f"{name}, of a blind conversion's saving", "80%", measured, kept >= 0.8)


def _build(bench, folder, shape, kind):
    engine, (model, *flags) = bench.folder / f"{folder.name}-{shape}-{kind}.engine", _BUILDS[kind]
    flags += ("--shapes", shape, "--runtime", "rtx", "--share-gpu")
    bench.cli("build", folder / model, "-o", engine, *flags)
    bench.warm(engine)
    return engine
