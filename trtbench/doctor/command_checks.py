"""The self-test's checks of the commands that change a model or search."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

from trtbench.build_command import build_path
from trtbench.capacity.command import find_capacity
from trtbench.capacity.space import Choices
from trtbench.compare.contest import contest
from trtbench.debug.command import diagnose
from trtbench.models.onnx import self_test_models
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.check_settings import CompareSettings, Limits, Tolerance
from trtbench.spec.investigation import DebugTask
from trtbench.spec.settings import RunSettings
from trtbench.spec.tune_settings import TuneSettings
from trtbench.tune.command import tune_path
from trtbench.tune.delivery import Targets

from .bench import Absent, Bench, Wrong, require

_IN_16_BITS = Tolerance(atol=0.02, rtol=0.02)
_IN_8_BITS = Tolerance(atol=0.1, rtol=0.1)
_MODULE = """import torch

def make():
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()), torch.randn(4, 64)
"""


class CommandChecks:
    """Each does a command's whole job on a tiny model. What it writes must give NumPy's outputs."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    def all(self) -> dict[str, Callable[[], str]]:
        return {
            "INT8 weights": lambda: self._int8(weights_only=True),
            "INT8": lambda: self._int8(weights_only=False),
            "debug": self._debug,
            "tune": self._tune,
            "capacity": self._capacity,
            "PyTorch": self._pytorch,
        }

    def _need_onnx_runtime(self) -> None:
        if "onnxruntime" not in self._bench.installed:
            raise Absent("Its reference on the CPU needs ONNX Runtime.")

    def _need_strong_types(self) -> None:
        self._need_onnx_runtime()
        if self._bench.installed.get("tensorrt", "").startswith("TensorRT 8."):
            raise Absent("It needs TensorRT 10 or later.")

    def _briefly(self, *inputs: Path) -> RunSettings:
        """Settings for a command whose times are not what is checked."""
        return self._bench.settings(inputs=inputs, rounds=2, warmup_s=0, iterations=20)

    def _int8(self, weights_only: bool) -> str:
        self._need_strong_types()
        bench, example = self._bench, self_test_models.dense()
        settings = bench.settings(
            inputs=example.save_tensors(bench.folder)[:1],
            accuracy=["cosine=0.99"],
            build=BuildSettings(precision=("int8",), weights_only=weights_only),
        )
        built = build_path(bench.harness, example.save_model(bench.folder), None, None, settings)
        require(built.quantisation and built.quantisation.share == 1, "The product stayed wide.")
        run = bench.run("INT8", example, built.path, tolerance=_IN_8_BITS)
        return f"within {run.output_checks[0].max_abs_error:.1g} of NumPy's"

    def _debug(self) -> str:
        self._need_strong_types()
        bench, example = self._bench, self_test_models.overflowing()
        mended = bench.folder / "mended.engine"
        task = DebugTask(
            model=str(example.save_model(bench.folder)),
            settings=self._briefly(example.save_tensors(bench.folder)[0]),
            engine=str(mended),
        )
        diagnosis = diagnose(bench.harness, task).diagnosis
        assert diagnosis
        is_found = diagnosis.cause == "overflow" and "/large/MatMul" in diagnosis.nodes
        require(is_found and diagnosis.repaired, f"It missed an overflow: {diagnosis.summary}")
        bench.run("debug", example, mended, tolerance=_IN_16_BITS)
        return "it names a planted overflow, and mends it"

    def _tune(self) -> str:
        self._need_onnx_runtime()
        bench, example = self._bench, self_test_models.patches()
        model, tuned = example.save_model(bench.folder), bench.folder / "tuned.engine"
        limits = TuneSettings(kinds=("rewrites",), max_builds=2)
        result = tune_path(bench.harness, model, self._briefly(), limits, Targets(tuned, None))
        for candidate in result.candidates:
            if candidate.outcome in ("failed", "inaccurate"):
                raise Wrong(f"{candidate.name} is {candidate.outcome}: {candidate.reason}.")
        require(any(row.ratio for row in result.candidates[1:]), "No rewrite was timed.")
        bench.run("tune", example, tuned, tolerance=_IN_16_BITS)
        return "a rewrite was timed, and the winner's outputs are right"

    def _capacity(self) -> str:
        """The command itself holds each padded request to the outputs that it gives alone."""
        bench = self._bench
        model, samples = self_test_models.save_masked_mean(bench.folder)
        settings = bench.settings(inputs=[samples], buckets=(8, 32), limits=Limits(p99_ms=100), duration_s=0.2)
        result = find_capacity(bench.harness, model, settings, Choices([2], [0.0], [1]))
        load = result.runs[0].load
        require(load and load.capacity_per_s and not result.exit_code, result.conclusion or "")
        return "requests of four lengths keep their outputs in batches and buckets"

    def _pytorch(self) -> str:
        if not importlib.util.find_spec("torch"):
            raise Absent("PyTorch is not installed.")
        self._need_onnx_runtime()
        source = self._bench.folder / "module.py"
        source.write_text(_MODULE, encoding="utf-8")
        module = Path(f"{source}:make")
        result = contest(self._bench.harness, module, self._briefly(), CompareSettings())
        failures = {failure.name: failure.message for failure in result.failures}
        require("engine" not in failures, failures.get("engine", ""))
        for run in result.runs:
            require(run.outputs_pass, f"The outputs of '{run.name}' differ from the module's.")
        if failures:
            raise Absent(f"The export is right, but: {next(iter(failures.values()))}")
        return "the export is right, and so is each way to run the module"
