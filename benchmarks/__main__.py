"""`python -m benchmarks [SECTION...]` prints the tables of docs/benchmarks.md.

It exits 1 if a target is missed. The tables and some results are left in build/bench.
"""

import pkgutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .harness import MODELS, ROOT, Bench

NEED_NO_GPU = (
    *("lengths-cpu", "quantising", "accuracy", "files", "suggested", "many-gpus"),
    *("fp16-right", "fp16-cost", "faults", "triton"),
)
SECTIONS = (
    *("timing", "default", "compare", "planted", "itself", "gate", "fp16", "fp16-real", "rewrites"),
    *("tune", "tune-alike", "tune-planted", "pytorch", "serving", "lengths", "generation"),
    *("layers", "roofline", "flops", "scale", "noise", *NEED_NO_GPU),
)
_SOURCES = {  # of those whose module has another name
    "default": "default_run",
    "compare": "verdicts",
    "accuracy": "task_accuracy",
    "tune-alike": "tune_honesty:ALIKE",
    "tune-planted": "tune_honesty:PLANTED",
    "lengths-cpu": "lengths:ON_THE_CPU",
}


def main(names):
    if unknown := set(names) - set(SECTIONS):
        sys.exit(f"There is no section {unknown.pop()}. Choose from: {', '.join(SECTIONS)}.")
    results = ROOT / "build" / "bench"
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), results)
        findings = {each["part"]: each for each in bench.json("doctor", codes=(0, 3))["findings"]}
        on_gpu = [name for name in names if name not in NEED_NO_GPU]
        if on_gpu and "gpu 0" not in findings:
            bench.missed += 1
            bench.say(f"There is no GPU here for these sections: {', '.join(on_gpu)}.")
            names = [name for name in names if name in NEED_NO_GPU]
        elif on_gpu:
            with ThreadPoolExecutor() as threads:
                list(threads.map(bench.engine, MODELS))
            found = bench.run(bench.engine("one kernel"))["environment"]
            bench.say("{gpu}, driver {driver}, TensorRT-RTX {runtime_version}, {cpu}".format(**found))
        for name in names:
            try:
                pkgutil.resolve_name(f"benchmarks.{_SOURCES.get(name, name.replace('-', '_'))}").measure(bench)
            except RuntimeError as error:  # the other sections are still worth their time
                bench.missed += 1
                bench.say(f"\nThe {name} section failed: {error}")
        (results / "tables.md").write_text("\n".join(bench.lines) + "\n", encoding="utf-8")
    return int(bench.missed > 0)


sys.exit(main(sys.argv[1:] or list(SECTIONS)))
