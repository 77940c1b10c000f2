"""Why a run with layers is as slow as it is: its work, its card's roofs, and what to try."""

import contextlib
import dataclasses
from pathlib import Path

from trtbench.build.built_from import recall
from trtbench.errors import TrtbenchError
from trtbench.layers import roofline
from trtbench.layers.advice import with_advice
from trtbench.layers.roofs import roofs_of
from trtbench.measure.executor import Executor
from trtbench.models.engine.locate import is_onnx_model
from trtbench.models.onnx.work import onnx_work
from trtbench.spec.model_work import ModelWork
from trtbench.spec.result import Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import notice


def _source(run: Run) -> ModelWork | None:
    """A generation's shapes are its prefill's, and its layers a step's."""
    path = Path(run.engine.path or "")
    if run.stages or run.generation:
        return None
    with contextlib.suppress(TrtbenchError):
        if model := path if is_onnx_model(path) else recall(run.engine.sha256 or ""):
            return onnx_work(model, run.shapes)
    return None


def explained(executor: Executor, run: Run, settings: RunSettings) -> Run:
    run = roofline.with_work(run, _source(run))
    is_on_the_card = run.environment.l2_bytes and settings.context.dla_core is None
    if is_on_the_card and not settings.provider and any(layer.bytes for layer in run.layers):
        precisions = {roofline.computes_in(layer) or "" for layer in run.layers if layer.flops}
        try:
            roofs, problems = roofs_of(executor, run.environment, precisions, settings)
            run = roofline.with_bounds(run, roofs)
        except TrtbenchError as error:
            problems = [f"No layer has a bound, since the card's roofs were not measured. {error}"]
        notices = [notice("no-roofs", problem) for problem in problems]
        run = dataclasses.replace(run, warnings=[*run.warnings, *notices])
    return with_advice(run)
