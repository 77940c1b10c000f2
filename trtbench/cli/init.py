"""`trtbench init`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from trtbench.spec import flags
from trtbench.spec.flags import Given
from trtbench.text import visible
from trtbench.units import listed, plural

from .command import LOADING, Command
from .output import print_text


def init(
    typed: Given,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PATH", help="Default: bench.toml.")] = Path(
        "bench.toml"
    ),
    base: Annotated[
        Path | None, typer.Option("--base", metavar="FOLDER", help="Compare each model live with its namesake there.")
    ] = None,
) -> int:
    """Write a first suite file from a folder of engines.

    trtbench init models/ -o models.toml
    trtbench init models/ --cuda-graph --threshold 3% -o graphs.toml

    Each engine in the folder or below it becomes a case, or each ONNX model if it has no engine.
    The flags of `run` become its keys. It needs no GPU, and never replaces a file.
    """
    from trtbench.files import disk
    from trtbench.suite.first_suite import FirstSuite

    suite = FirstSuite(folder, output, typed, base)
    disk.write_text(output, suite.text)
    wrote = f"Wrote {output} with {plural(len(suite.models), 'case')}."
    command = f"  trtbench suite {shlex.quote(str(output))}"
    if base:
        lines = [f"{wrote} Check them after a change:", command]
    else:
        lines = [
            f"{wrote} Save a baseline now, and check against it after a change:",
            f"{command} --save-baseline baseline.json",
            f"{command} --baseline baseline.json",
        ]
    if suite.guessed:
        lines.append(f"The sizes of {listed(suite.guessed)} are examples. Put yours in their place.")
    print_text("".join(f"{visible(line)}\n" for line in lines), utf8=False)
    return 0


COMMAND = Command(
    init,
    {
        "Verdict": flags.group("verdict"),
        "Workload": flags.group("workload"),
        "Generation": flags.group("generation"),
        "Traffic": flags.group("load"),
        "Measuring": flags.group("measuring"),
        "Limits": flags.group("limits"),
        **LOADING,
    },
    common="--output --base --shapes --dim --batch --input --provider --cuda-graph --threshold",
)
