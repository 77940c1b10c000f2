"""`trtbench debug`"""

from pathlib import Path
from typing import Annotated

import typer

from trtbench.errors import InputError
from trtbench.spec import flags
from trtbench.spec.declaration import Flag
from trtbench.spec.flags import Given

from .command import Command, reworded
from .output import OnnxOption, Output

_FORMATS = ("table", "json", "markdown", "html", "junit")
_ENGINE_SUFFIXES = (".engine", ".plan", ".trt")


def debug(
    typed: Given,
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx")],
    output: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="Write the engine that is right (.engine, .plan, .trt), or a report (.json, .md, "
            ".html, .xml, .txt). May repeat.",
        ),
    ] = None,
    save_onnx: OnnxOption = None,
    reproducer: Annotated[
        Path | None,
        typer.Option("--reproducer", metavar="FILE", help="Write the smallest model that TensorRT fails on."),
    ] = None,
    against: Annotated[
        Path | None, typer.Option("--against", metavar="MODEL", help="Another ONNX model as the reference.")
    ] = None,
    format: Annotated[
        str, typer.Option("--format", metavar="NAME", help="table (the default), json, markdown, html or junit.")
    ] = "table",
) -> int:
    """Say why an engine is wrong or does not build, and mend it.

    # Why does FP16 give NaN? Write an engine that does not
    trtbench debug model.onnx --precision fp16 --input samples/ -o new.engine
    # The same with no GPU, by simulation
    trtbench debug model.onnx --precision fp16 --provider cpu -o report.html
    # Which nodes does TensorRT fail on?
    trtbench debug model.onnx --reproducer small.onnx

    It judges the model as it is or, with --precision fp16, its plain conversion. It exits 0 if
    nothing is wrong or it is mended, and 1 if not.
    """
    from trtbench.debug.command import diagnose, files_written
    from trtbench.files.paths import files_named
    from trtbench.measure.harness import Harness
    from trtbench.measure.progress import Interrupted
    from trtbench.report.formats import registry
    from trtbench.spec.flag_parsing import one_run_settings
    from trtbench.spec.investigation import DebugTask

    from .status import show_progress

    settings = one_run_settings(typed, "debug")
    engines = [text for text in output or () if text.lower().endswith(_ENGINE_SUFFIXES)]
    reports = [text for text in output or () if text not in engines]
    if engines[1:]:
        raise InputError("-o names more than one engine.")
    registry.check_name(format, _FORMATS)
    for text in reports:
        try:
            registry.check_name(registry.destination(text).format, _FORMATS)
        except InputError as error:
            endings = f"An engine ends in {', '.join(_ENGINE_SUFFIXES)}, and a report in .json, "
            raise InputError(error.message, f"{endings}.md, .html, .xml or .txt.") from None
    task = DebugTask(
        model=str(model),
        settings=settings,
        against=str(against) if against else None,
        engine=str(Path(engines[0]).expanduser()) if engines else None,
        save_onnx=str(save_onnx) if save_onnx else None,
        reproducer=str(reproducer) if reproducer else None,
    )
    models = [model, against] if against else [model]
    named = map(Path, files_named(settings, "log", "cache", "read"))
    out = Output(format, reports, False, [*models, *named, *files_written(task)])
    out.check_not_read([(path, settings) for path in models])
    try:
        with show_progress() as progress, Harness(progress) as harness:
            result = diagnose(harness, task)
    except Interrupted as interruption:
        out.write(interruption.result)
        raise
    out.write(result)
    return result.exit_code


_REWORDED = {
    "--precision": "fp16 judges the plain conversion of an FP32 model.",
    "--input": "Real samples: a folder, all.npz, NAME=file.npy or FILE.py.",
    "--provider": "cpu simulates FP16, with no GPU and no build.",
    "--timeout": "A build that takes this long has hung. Default: 15 min.",
    "--rounds": "Fresh processes that time a repair. Default: 10 or more.",
}


def _reworded(*members: Flag) -> list[Flag]:
    return reworded((flag for flag in dict.fromkeys(members) if flag.name != "--no-check"), _REWORDED)


def _named(names: str) -> list[Flag]:
    return _reworded(*flags.named(names))


_JUDGING = flags.group("accuracy", "tolerance")
_BUILDING = [flag for flag in flags.FOR_BUILD if flag.group != "builder" and flag not in _JUDGING]
COMMAND = Command(
    debug,
    {
        "Building": _reworded(*_BUILDING),
        "Judging": [*_JUDGING, *_named("--seed --provider")],
        "Timing a repair": _named("--rounds --warmup --duration --iterations"),
        "Advanced": flags.group("builder"),
        "Runtime": _reworded(*flags.group("runtime")),
    },
    common="--precision --input --accuracy --against --provider --output --save-onnx --reproducer "
    "--shapes --dim --timeout --format",
)
