"""`trtbench inspect`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from trtbench.spec import flags
from trtbench.spec.flags import Given

from .command import Command
from .output import (
    PLAIN_FORMATS,
    GraphFiles,
    GraphFilesOption,
    PlainFormatOption,
    import_terminal,
    print_parts,
    print_text,
)


def inspect(
    typed: Given,
    engine: Annotated[Path, typer.Argument(metavar="MODEL")],
    format: PlainFormatOption = "table",
    output: GraphFilesOption = None,
    details: Annotated[bool, typer.Option("--details", help="List every tensor and layer.")] = False,
) -> int:
    """Say what an engine or ONNX model is: its tensors, profiles, layers or FLOPs.

    trtbench inspect model.engine -o engine.dot
    trtbench inspect model.onnx
    trtbench inspect model.onnx --batch 8
    trtbench inspect models/resnet --pick 1 --format json

    An ONNX model and an engine's header need no GPU and no TensorRT.
    The rest is added where the engine can be loaded.
    """
    from trtbench import codec
    from trtbench.files import result_json
    from trtbench.inspect.command import inspect_path
    from trtbench.measure.harness import Harness
    from trtbench.report import posting
    from trtbench.report.formats import registry
    from trtbench.report.sections.inspection import inspection_parts
    from trtbench.spec.flag_parsing import one_run_settings

    from .status import show_progress

    import_terminal()  # while the worker boots
    format = registry.check_name(format, PLAIN_FORMATS)
    graphs = GraphFiles(output, engine)
    with show_progress() as progress, Harness(progress) as harness:
        inspection = inspect_path(harness, engine, one_run_settings(typed, "inspect"))
    if format == "json":  # here what is absent is null, so that every key is always there
        fields = {key: codec.encode(value) for key, value in vars(inspection).items()}
        print_text(result_json.dumps(fields))
    elif format == "markdown":
        print_parts(inspection_parts(posting.inspection_for_posting(inspection), details), format)
    else:
        print_parts(inspection_parts(inspection, details), format)
    graphs.write_graph(inspection)
    return 0


_SIZES = [
    replace(flags.BY_NAME["--shapes"], help="Input shapes: x:1x3x224x224,mask:1x128."),
    replace(flags.BY_NAME["--dim"], help="A named dimension's size, as sequence_length=128."),
    replace(flags.BY_NAME["--batch"], help="The batch size. Default: 1.", metavar="N"),
]
COMMAND = Command(inspect, {"An ONNX model's FLOPs": _SIZES, "Runtime": flags.group("engine file", "runtime")})
