"""`trtbench suite`"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trtbench.errors import InputError
from trtbench.spec import flags
from trtbench.spec.flags import Given

from .command import Command, warn
from .output import DetailsOption, FilesOption, FormatOption, Output, ResumeOption

if TYPE_CHECKING:
    from trtbench.measure.harness import Harness
    from trtbench.spec.result import Result


def _option(name: str, metavar: str, text: str) -> object:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Suite")


def suite(
    typed: Given,
    file: Annotated[Path, typer.Argument(metavar="FILE.toml")],
    baseline: Annotated[
        list[Path] | None, _option("--baseline", "PATH", "A stored result, or a folder of past ones. May repeat.")
    ] = None,
    save_baseline: Annotated[
        Path | None, _option("--save-baseline", "FILE", "Store these runs, unless they fail against --baseline.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="In saving, drop every case that the suite lacks.", rich_help_panel="Suite")
    ] = False,
    filter: Annotated[
        list[str] | None, _option("--filter", "TEXT", "Only cases whose name holds this; * matches anything.")
    ] = None,
    shard: Annotated[str, _option("--shard", "I/N", "Only every Nth case, from the Ith. I counts from 1.")] = "1/1",
    ray: Annotated[
        str | None, _option("--ray", "ADDRESS", "Run on this Ray cluster. 'local' starts a private one.")
    ] = None,
    format: FormatOption = "table",
    output: FilesOption = None,
    details: DetailsOption = False,
    resume: ResumeOption = False,
) -> int:
    """Run many cases against their limits and their baseline.

    # Has any case got slower since the baseline was saved?
    trtbench suite bench.toml --save-baseline baseline.json
    trtbench suite bench.toml --baseline baseline.json -o junit.xml
    # How do I finish sooner?
    trtbench suite bench.toml --devices all
    trtbench suite bench.toml --shard 2/4 -o shard-2.json

    The file has a [[case]] table for each case, with its name and model, and may have [defaults].
    Their other keys are the flags of run and compare, as in max-p99 = "5ms". Flags given here
    override the file. `trtbench init` writes a first one.
    """
    from trtbench.files.paths import files_named
    from trtbench.measure.journal import Journal
    from trtbench.suite.command import Suite

    from .measurement import measure_and_write

    journal = Journal(resume)
    past = baseline or []
    suite = Suite(file, typed, filter or [], _parse_shard(shard), past, save_baseline, prune)
    named = [file, *past]
    if save_baseline:
        named.append(save_baseline)
    for entry in suite.entries:
        named += entry.models_and_base
    for entry in suite.chosen:
        named += map(Path, files_named(entry.settings[0], "written", "log", "cache"))
    out = Output(format, output, details, named)
    out.check_not_read(suite.sources())
    out.require_layers(any(entry.settings[0].wants_layers for entry in suite.entries))
    out.require_traffic(has_traffic=False)

    def measure(harness: "Harness") -> "Result":
        return suite.run(harness, ray)

    def save(result: "Result") -> None:
        warn(suite.save(result))

    return measure_and_write(measure, out, journal, save)


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not match:
        raise InputError(f"--shard cannot be '{text}'.", "Write I/N with I from 1 to N, as in 2/4.")
    return int(match[1]), int(match[2])


COMMAND = Command(
    suite,
    {
        "Suite": [flags.BY_NAME["--devices"]],
        "Verdict": flags.group("verdict"),
        "Measuring": flags.group("measuring"),
        "Runtime": flags.group("runtime", "runtime cache", "provider"),
    },
    common="--baseline --save-baseline --threshold --gate --fail-on --filter --shard --devices "
    "--resume --output --format --details",
)
