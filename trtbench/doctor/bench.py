"""What the self-test's checks share: their engines, their settings and their ways to fail."""

from pathlib import Path
from typing import Any

from trtbench.errors import TrtbenchError
from trtbench.files.scratch import scratch_folder
from trtbench.measure.harness import Harness
from trtbench.models.onnx.self_test_models import Example
from trtbench.run.command import run_models
from trtbench.spec.result import Run
from trtbench.spec.settings import Flavour, RunSettings

_TIMEOUT_S = 300


class Wrong(Exception):
    """A value that cannot be right."""


class Absent(Exception):
    """A feature that this machine is not meant to have."""


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Wrong(problem)


class Bench:
    """What builds and runs the examples. `installed` has what `doctor` saw of each sound part."""

    def __init__(self, harness: Harness, runtime: Flavour, installed: dict[str, str]) -> None:
        self.harness = harness
        self.runtime = runtime
        self.installed = installed
        # Not the harness's own folder, from which an engine is removed after one use.
        self.folder = harness.enter_context(scratch_folder())
        self._engines: dict[str, Path | TrtbenchError] = {}

    def settings(self, **fields: Any) -> RunSettings:
        return RunSettings(runtime=self.runtime, timeout_s=_TIMEOUT_S, **fields)

    def engine(self, example: Example) -> Path:
        """The example's engine. Its build is tried only once."""
        if example.name not in self._engines:
            self._engines[example.name] = self._build(example)
        engine = self._engines[example.name]
        if isinstance(engine, TrtbenchError):
            raise engine
        return engine

    def _build(self, example: Example) -> Path | TrtbenchError:
        model = example.save_model(self.folder)
        engine = model.with_suffix(".engine")
        settings = self.settings(build=example.build)
        try:
            self.harness.write_engine(model, settings, engine, is_for_a_run=True)
        except TrtbenchError as error:
            return error
        return engine

    def run(self, name: str, example: Example, engine: Path | None = None, **fields: Any) -> Run:
        """Run the example's engine, or this one, and require that its outputs are NumPy's."""
        engine = engine or self.engine(example)
        inputs, expected = example.save_tensors(self.folder)
        settings = self.settings(name=name, inputs=(str(inputs),), expect=str(expected), **fields)
        (run,) = run_models(self.harness, [engine], [settings]).runs
        (check,) = run.output_checks
        require(check.passed, f"The output is wrong: {check.problem}.")
        return run
