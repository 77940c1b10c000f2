"""Why a run with layers is as slow as it is: its work, its card's roofs, and what to try."""

import contextlib
from dataclasses import replace

from trtbench.build import built_from
from trtbench.errors import TrtbenchError
from trtbench.measure.harness import Harness
from trtbench.models.onnx.work import onnx_work
from trtbench.spec.model_work import ModelWork
from trtbench.spec.result import Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import notice

from . import roofline
from .advice import with_advice
from .node_paths import with_node_paths
from .roofs import roofs_of


def explained(harness: Harness, run: Run, settings: RunSettings) -> Run:
    run = roofline.with_work(with_node_paths(run), _model_work(run))
    is_on_the_card = run.environment.l2_bytes and settings.context.dla_core is None
    is_engine = "engine" in settings.backend.capabilities
    if is_on_the_card and is_engine and any(layer.bytes for layer in run.layers):
        precisions = {roofline.computes_in(layer) or "" for layer in run.layers if layer.flops}
        try:
            roofs, problems = roofs_of(harness, run.environment, precisions, settings)
            run = roofline.with_bounds(run, roofs)
        except TrtbenchError as error:
            problems = [f"No layer has a bound, since the card's roofs were not measured. {error}"]
        notices = [notice("no-roofs", problem) for problem in problems]
        run = replace(run, warnings=[*run.warnings, *notices])
    return with_advice(run)


def _model_work(run: Run) -> ModelWork | None:
    if run.stages or run.generation:  # a generation's shapes are its prefill's, its layers a step's
        return None
    with contextlib.suppress(TrtbenchError):
        if model := built_from.model_of(run.engine):
            return onnx_work(model, run.shapes)
    return None
