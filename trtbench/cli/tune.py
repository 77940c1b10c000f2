"""`trtbench tune`"""

from pathlib import Path
from typing import Annotated

import typer

from trtbench.errors import InputError
from trtbench.spec import flags
from trtbench.spec.flags import Given

from .command import Command, reworded
from .output import DetailsOption, FormatOption, OnnxOption, Output

_WINNER_SUFFIXES = (".engine", ".plan", ".trt", ".onnx")
_REWORDED = {
    "--input": "Real samples, half of which are held out: a folder or FILE.py.",
    "--accuracy": "The bound, as top1=0.99 or cosine=0.999. Default: the check of single values.",
    "--provider": "cpu tunes for ONNX Runtime, and writes an ONNX model.",
    "--precision": "The start: fp16 (the default), or fp32 for the model as it is.",
    "--cuda-graph": "Time every candidate under a CUDA graph.",
    "--rounds": "Fresh processes a side that confirm the winner. Default: 10.",
    "--shapes": "Tune for these shapes: x:1x3x224x224,mask:1x128.",
    "--batch": "Tune for this batch size.",
    "--dim": "A named dimension's size, or its range: batch=1..8..64.",
}


def tune(
    typed: Given,
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    output: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="The winner (.engine, .plan, .trt, or .onnx for the CPU), or a report such as "
            ".json or .html. May repeat. Default: MODEL.tuned.engine.",
        ),
    ] = None,
    save_onnx: OnnxOption = None,
    format: FormatOption = "table",
    details: DetailsOption = False,
) -> int:
    """Find the fastest engine that is still right, and write it.

    trtbench tune model.onnx --input samples/ --accuracy cosine=0.99 \\
        -o best.engine -o report.html
    # For ONNX Runtime, with no GPU
    trtbench tune model.onnx --provider cpu --time-limit 1min -o best.onnx

    It tries rewrites, lower precisions and the builder's options against plain FP16. It exits 1,
    and writes nothing, if even that breaks the bound.
    """
    from trtbench.files.paths import files_named
    from trtbench.report.formats import registry
    from trtbench.spec.flag_parsing import one_run_settings, tune_settings
    from trtbench.tune.command import tune_path
    from trtbench.tune.delivery import Targets

    from .measurement import measure_and_write

    settings, limits = one_run_settings(typed, "tune"), tune_settings(typed)
    winners = [text for text in output or () if text.lower().endswith(_WINNER_SUFFIXES)]
    reports = [text for text in output or () if text not in winners]
    if winners[1:]:
        raise InputError("-o names more than one engine or model.", "--save-onnx writes the model.")
    for text in reports:
        try:
            registry.destination(text)
        except InputError as error:
            remedy = f"The winner ends in {', '.join(_WINNER_SUFFIXES)}. For a report: {error.remedy}"
            raise InputError(error.message, remedy if error.remedy else None) from None
    winner = Path(winners[0]).expanduser() if winners else None
    targets = Targets.of(model, settings, winner, save_onnx)
    named = map(Path, files_named(settings, "log", "cache", "read"))
    out = Output(format, reports, details, [model, *named, *targets.paths])
    out.check_not_read([(model, settings)])
    out.refuse("perfetto", "layers-csv", "dot", "triton")
    return measure_and_write(lambda harness: tune_path(harness, model, settings, limits, targets), out, journal=None)


_PANELS = {"The search": list(flags.TUNE)}
for _title, _members in flags.FOR_TUNE.items():
    _PANELS[_title] = reworded(_members, _REWORDED)
COMMAND = Command(
    tune,
    _PANELS,
    common="--input --accuracy --output --save-onnx --time-limit --try --provider --cuda-graph "
    "--shapes --dim --batch --details",
)
