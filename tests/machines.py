"""Running the real command, on the stand-in device, a real GPU, or this machine as it is."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import filelock
import numpy as np

from tests import forking
from tests.small_models import MODELS

ROOT = forking.ROOT
STANDIN = ROOT / "tests" / "standin"
QUICK = ("--warmup", "0s", "--iterations", "20")
TIMED, FEW = ("--rounds", "2", *QUICK), ("--rounds", "3", *QUICK)
CPU, RTX, FP16 = ("--provider", "cpu"), ("--runtime", "rtx"), ("--precision", "fp16")
UNGATED = ("--fail-on", "never")
# For a comparison of outputs, whose times are not judged.
OUTPUTS_ONLY = (*TIMED, "--check-outputs", *UNGATED)
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


class Machine:
    """`kind` is `standin`, `gpu` or `host`. `world` holds the stand-in's settings."""

    def __init__(self, kind, folder, shared):
        self.kind, self.folder, self._shared = kind, folder, shared
        self.world = {"folder": str(folder / ".device")}
        self.scratch, self.cache = folder / ".scratch", shared / "cache"
        self.variables = {}
        self.runtime = ("--runtime", "tensorrt" if kind == "standin" else "rtx")
        for path in (self.scratch, folder / ".device"):
            path.mkdir()

    @property
    def environment(self):
        paths = [STANDIN] * (self.kind == "standin") + [ROOT, os.environ.get("PYTHONPATH")]
        return os.environ | {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "STANDIN": json.dumps(self.world),
            "XDG_CACHE_HOME": str(self.cache),
            "TMPDIR": str(self.scratch),
            "TRTBENCH_LOCK_DIR": str(self.folder / ".device"),
            "TRTBENCH_ENGINE_CACHE": str(self.folder / ".engines"),
            "COLUMNS": "80",
            "PYTHONDONTWRITEBYTECODE": "",  # or every process would compile the package again
            **self.variables,
        }

    def put_first_on_path(self, folder):
        self.variables["PYTHONPATH"] = f"{folder}{os.pathsep}{self.environment['PYTHONPATH']}"

    def start(self, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "trtbench", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **pipes | options)

    def cold_cli(self, *arguments, code=0):
        """Stdout and stderr from a new interpreter, since a warm one has imported everything."""
        with self.start(*arguments) as process:
            stdout, stderr = process.communicate(timeout=240)
        assert process.returncode == code, stderr
        return stdout, one_line(stderr)

    def cli(self, *arguments, code=0):
        """Every command must exit as expected, with no traceback and nothing left behind."""
        if self.kind == "gpu" or "LC_ALL" in self.variables:  # an interpreter starts in its locale
            with self.start(*arguments) as process:
                out, err = process.communicate(timeout=240)
            returned, left = process.returncode, self.workers()
        else:
            words = list(map(str, arguments))
            returned, out, err, left = forking.run(words, self.folder, self.environment)
        assert returned == code, f"{out}\n{err}"
        assert "Traceback" not in err
        assert not left
        assert not list(self.scratch.glob("trtbench-*/"))
        return subprocess.CompletedProcess(arguments, code, out, err)

    def python(self, source):
        if self.kind != "gpu" and not re.search("sys.modules|subprocess|_exit", source):
            return self.cli("-c", source).stdout
        command = [sys.executable, "-c", source]
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def error(self, *arguments, code=2):
        return one_line(self.cli(*arguments, code=code).stderr.partition("error: ")[2])

    def json(self, *arguments, code=0):
        return json.loads(self.cli(*arguments, "--format=json", code=code).stdout)

    def run(self, model, *arguments, code=0):
        """A quick run of a named model or a file."""
        path = self.engine(model) if isinstance(model, str) else model
        (run,) = self.json("run", path, *QUICK, *arguments, code=code)["runs"]
        return run

    def outputs(self, model, *arguments, **inputs):
        if inputs:
            np.savez(self.folder / "in.npz", **inputs)
            arguments += ("--input", "in.npz")
        run = self.run(model, "--save-outputs=out.npz", *arguments)
        with np.load(self.folder / "out.npz") as saved:
            return dict(saved), run

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def read_json(self, name):
        return json.loads(self.read(name))

    def copy(self, source, name):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(source, path)

    def calls(self, *kinds):
        """What the stand-in has logged since the last time, from all processes and in order."""
        path = self.folder / ".device" / "calls"
        found = [json.loads(line) for line in path.read_text().splitlines()]
        path.unlink()
        return [call for call in found if call["call"] in kinds]

    def leftovers(self):
        return [*self.workers(), *self.scratch.glob("trtbench-*/")]

    def workers(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                ours = f"TMPDIR={self.scratch}\0".encode() in (process / "environ").read_bytes()
                if ours and b"worker.main" in (process / "cmdline").read_bytes():
                    found.append(int(process.name))
            except OSError:
                continue
        return found

    def onnx(self, name):
        return self._once(self._shared / f"{name}.onnx", lambda path: MODELS[name][0]().save(path))

    def engine(self, name):
        release = self.world.get("tensorrt", "default")
        return self._once(
            self._shared / f"{'standin' if self.kind == 'standin' else 'rtx'}-{release}" / f"{name}.engine",
            lambda path: self.cli("build", self.onnx(name), "-o", path, *self.runtime, *MODELS[name][1]),
        )

    @staticmethod
    def _once(path, make):
        path.parent.mkdir(exist_ok=True)
        with filelock.FileLock(f"{path}.lock"):
            if not path.exists():
                make(path)
        return path


def one_line(text):
    return " ".join(text.split())


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def codes(run):
    return {warning["code"] for warning in run["warnings"]}


def message(run, code):
    return next(warning["message"] for warning in run["warnings"] if warning["code"] == code)
