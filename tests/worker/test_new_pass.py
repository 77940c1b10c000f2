"""One file is enough for a pass to time every kind of model."""

import json

import pytest

from tests.machines import CPU, QUICK
from tests.run.test_samples import folder

WALL = '''
"""The host's time for a whole request."""

import time

from trtbench.spec.protocol import Block, Schedule
from trtbench.worker.passes import Pass


class Wall(Pass):
    schedule = Schedule(name="wall", doing="wall", order=70, metrics=("wall_ms",), share=0.1)

    def sample(self, count):
        times = []
        for request in self.context.turns(count):
            start = time.perf_counter()
            request.run()
            times.append((time.perf_counter() - start) * 1e3)
        return Block(samples={"wall_ms": times})


PASSES = (Wall,)
'''
# The command, whose workers are its forks, as if that file were in the package's folder.
COMMAND = """
import json, os, sys, trtbench.worker.passes
from trtbench.cli.main import main
trtbench.worker.passes.__path__.append(os.path.abspath("more_passes"))
sys.argv = ["trtbench", "run", *json.loads(open("arguments.json").read()), "-o", "out.json"]
main()
"""


@pytest.mark.parametrize(
    "model, flags",
    [
        ("text", ()),
        ("text", ("--input", "samples")),
        ("text", CPU),
        ("text", (*CPU, "--input", "samples")),
        ("decoder", ("--prompt-tokens", "2", "--new-tokens", "2")),
    ],
)
def test_its_metric_is_in_the_result(standin, model, flags):
    folder(standin, [4, 32])
    path = standin.onnx(model) if "cpu" in flags else standin.engine(model)
    standin.write("more_passes/wall.py", WALL)
    standin.write("arguments.json", json.dumps([str(path), *QUICK, *flags]))
    standin.python(COMMAND)
    (run,) = standin.read_json("out.json")["runs"]
    wall, latency = run["metrics"]["wall_ms"], run["metrics"]["latency_ms"]
    assert wall["count"] == latency["count"] == 20
    if "cpu" not in flags:  # where the clock is the stand-in's
        assert wall["mean"] == pytest.approx(latency["mean"], rel=0.02)
