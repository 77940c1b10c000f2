"""`trtbench compare`"""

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


def compare(
    typed: Given,
    base: Annotated[Path, typer.Argument(metavar="BASE")],
    new: Annotated[list[Path] | None, typer.Argument(metavar="NEW...")] = None,
    format: FormatOption = "table",
    output: FilesOption = None,
    details: DetailsOption = False,
    resume: ResumeOption = False,
) -> int:
    """Say whether NEW is slower than BASE, and exit 1 if it is.

    # Did this change make it slower, and in which layers?
    trtbench compare old.engine new.engine --layers
    # Is it slower than it used to be?
    trtbench compare baseline.json new.engine --threshold 5%
    trtbench compare history/ result.json --format markdown
    # Is FP16 faster, and are its outputs still right?
    trtbench compare model.onnx --precision fp16
    # Does a longer build pay?
    trtbench compare model.onnx --opt-level 3,5
    # Does the engine compute what its model does?
    trtbench compare model.onnx model.engine --provider cpu --check-outputs

    A side is an engine, an ONNX model, a folder of builds of one model, a stored result, trtexec's
    output, or a folder of past results. Stored sides need no GPU. One ONNX model with --precision
    is built with and without it, and its outputs are checked. With a list of a builder's option, it
    is built once for each value, and the first is the base. A lone PyTorch module, as
    model.py:make, is timed eagerly, under a graph, compiled and as an engine.
    """
    from trtbench.compare.command import compare_paths, sources_of_sides
    from trtbench.files.paths import files_named
    from trtbench.measure.journal import Journal
    from trtbench.spec.flag_parsing import builder_sweep, compare_settings

    from .measurement import measure_and_write

    sweep = builder_sweep(typed, "compare")
    verdict = compare_settings(typed)
    settings = sweep[0]
    sides = new or []
    named = map(Path, files_named(settings, "log", "cache", "read"))
    out = Output(format, output, details, [base, *sides, *named])
    out.check_not_read(sources_of_sides([base, *sides], settings))
    out.require_layers(settings.wants_layers)
    out.require_traffic(has_traffic=False)

    def measure(harness: "Harness") -> "Result":
        return compare_paths(harness, base, sides, sweep, verdict, [flag.field for flag in typed])

    return measure_and_write(measure, out, Journal(resume))


COMMAND = Command(
    compare,
    {
        "Output": flags.group("name"),
        "Verdict": flags.group("verdict", "resolution"),
        "Workload": flags.group("workload"),
        "Generation": flags.group("generation"),
        "Traffic": flags.group("load"),
        "Measuring": flags.group("measuring"),
        "Limits, which exit 1 when broken": flags.group("limits"),
        "The models' outputs": flags.group("check outputs", "tolerance", "accuracy"),
        **LOADING,
    },
    common="--threshold --gate --fail-on --layers --check-outputs --shapes --batch --cuda-graph "
    "--output --format --details",
)
