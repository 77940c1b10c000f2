"""`trtbench run`"""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trtbench.spec import flags
from trtbench.spec.flags import Given

from .command import LOADING, Command
from .output import DetailsOption, FilesOption, FormatOption, Output, ResumeOption

if TYPE_CHECKING:
    from trtbench.measure.harness import Harness
    from trtbench.spec.result import Result


def run(
    typed: Given,
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...")],
    format: FormatOption = "table",
    output: FilesOption = None,
    details: DetailsOption = False,
    resume: ResumeOption = False,
) -> int:
    """Time engines, pipelines, or ONNX models built on the spot.

    # How fast is it, and how much memory does it take?
    trtbench run model.engine
    trtbench run model.engine --shapes x:8x3x224x224 --cuda-graph -o result.json
    # Why is it slow, and what should I try?
    trtbench run model.engine --layers -o report.html
    # Which batch size is best within my limit?
    trtbench run model.engine --batch 1,2,4,8 --max-p99 50ms
    # How long do callers wait under my traffic?
    trtbench run model.engine --rate 500/s --max-batch 8 --max-delay 2ms
    # How fast does my decoder generate?
    trtbench run llm.onnx --prompt-tokens 16,32 --new-tokens 8
    # How fast is the model with no GPU?
    trtbench run model.onnx --provider cpu
    """
    from trtbench.files.paths import files_named
    from trtbench.measure.journal import Journal
    from trtbench.run.command import run_models
    from trtbench.spec.flag_parsing import run_settings

    from .measurement import measure_and_write

    sweep = run_settings(typed)
    named = map(Path, files_named(sweep[0], "written", "log", "cache", "read"))
    out = Output(format, output, details, [*models, *named])
    out.check_not_read(itertools.product(models, sweep))
    out.require_layers(sweep[0].wants_layers)
    out.require_traffic(sweep[0].load.is_open and len(models) == 1)

    def measure(harness: "Harness") -> "Result":
        return run_models(harness, models, sweep)

    return measure_and_write(measure, out, Journal(resume))


COMMAND = Command(
    run,
    {
        "Output": flags.group("name"),
        "Workload": flags.group("workload"),
        "Generation": flags.group("generation"),
        "Traffic": flags.group("load", "together"),
        "Measuring": flags.group("measuring"),
        "Limits, which exit 1 when broken": flags.group("limits"),
        "The model's outputs": flags.group("outputs", "tolerance", "accuracy"),
        **LOADING,
    },
    common="--shapes --batch --input --cuda-graph --layers --rate --new-tokens --precision "
    "--max-p99 --duration --output --format --details",
)
