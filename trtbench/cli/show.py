"""`trtbench show`"""

from pathlib import Path
from typing import Annotated

import typer

from .command import Command
from .output import DetailsOption, FilesOption, FormatOption, Output


def show(
    results: Annotated[list[Path], typer.Argument(metavar="RESULT...")],
    format: FormatOption = "table",
    output: FilesOption = None,
    details: DetailsOption = False,
) -> int:
    """Print, merge or convert stored results and trtexec's output.

    trtbench show result.json --details
    trtbench show trtexec.log times.json profile.json -o result.json
    trtbench show shard-*.json -o merged.json -o junit.xml
    trtbench show history/ -o trend.html

    It needs no GPU, and exits 0 whatever the results say.
    """
    from trtbench.compare.stored import as_sources, load
    from trtbench.spec.settings import RunSettings

    out = Output(format, output, details, results)
    out.check_not_read(as_sources(results, RunSettings()))
    out.write(load(*results))
    return 0


COMMAND = Command(show)
