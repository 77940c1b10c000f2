"""Running the real command for a benchmark, and keeping the figures."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from . import models

ROOT = Path(__file__).parent.parent
_IMAGES = [f"x:{batch}x3x224x224" for batch in (1, 32, 32)]
MODELS = {
    "one kernel": (models.one_kernel, ()),
    "ResNet-18": (lambda: models.resnet(18), ()),
    "BERT": (models.bert, ()),
    "ResNet-50": (
        lambda: models.resnet(50, "batch"),
        ("--min-shapes", _IMAGES[0], "--opt-shapes", _IMAGES[1], "--max-shapes", _IMAGES[2]),
    ),
    "branching": (models.branching, ("--max-aux-streams", "3")),
    "ResNet-50, batch 1": (lambda: models.resnet(50), ()),
    "ConvNeXt": (models.convnext, ()),
    "ViT": (models.vit, ()),
}

# A child's peak memory starts at its parent's, so a fresh, small parent measures it.
_MEASURED = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.run(sys.argv[1:]).returncode
seconds = time.perf_counter() - start
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024, file=sys.stderr)
sys.exit(code)
"""


@dataclass
class Done:
    """`peak_bytes` is that of the largest process, be it the command or a worker."""

    stdout: str
    seconds: float
    peak_bytes: int


class Bench:
    """`folder` takes the models and the caches, and `results` what is worth looking at."""

    def __init__(self, folder, results):
        self.folder, self.results = folder, results
        self.lines, self.missed = [], 0
        self.environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has bytecode

    def python(self, *arguments, codes=(0,), source=ROOT, **variables):
        command = [sys.executable, "-c", _MEASURED, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=source, env=self.environment | variables, capture_output=True, text=True)
        if done.returncode not in codes:
            raise RuntimeError(f"{' '.join(command[4:])} failed:\n{done.stderr[-2000:]}")
        seconds, peak = done.stderr.split()[-2:]
        return Done(done.stdout, float(seconds), int(peak))

    def cli(self, *arguments, **options):
        return self.python("-m", "trtbench", *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--format", "json", **options).stdout)

    def run(self, *arguments):
        return self.json("run", *arguments)["runs"][0]

    def compare(self, *arguments):
        """The result, and the seconds that it took."""
        done = self.cli("compare", *arguments, "--format", "json", codes=(0, 1))
        return json.loads(done.stdout), done.seconds

    def engine(self, name, make=None, flags=()):
        """Built with TensorRT-RTX and run once, so that its cache is warm."""
        path = self.folder / f"{re.sub('[^a-z0-9]', '', name.lower())}.engine"
        if not path.exists():
            make, flags = (make, flags) if make else MODELS[name]
            self.cli("build", make().save(path.with_suffix(".onnx")), "--runtime", "rtx", *flags)
            self.warm(path)
        return path

    def pretrained(self, names):
        """The folders of real models, which are exported once. PRETRAINED names a ready set."""
        if ready := os.environ.get("PRETRAINED"):
            return {name: Path(ready, name) for name in names if Path(ready, name).is_dir()}
        folders = {name: ROOT / "build" / "pretrained" / name for name in names}
        for name, folder in folders.items():
            if not (folder / "model.onnx").exists():
                self.python("-m", "benchmarks.pretrained", name, folder)
        return folders

    def warm(self, engine):
        self.run(engine, "--iterations", "1", "--warmup", "0s", "--share-gpu")

    def say(self, line=""):
        self.lines.append(line)
        print(line, flush=True)

    def table(self, title, *columns):
        self.say(f"\n## {title}\n")
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells):
        self.say(f"| {' | '.join(map(str, cells))} |")

    def target(self, what, target, measured, met):
        self.missed += not met
        self.row(what, target, measured if met else f"**missed:** {measured}")


def median_us(run, metric):
    return run["metrics"][metric]["median"] * 1e3
