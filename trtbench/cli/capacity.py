"""`trtbench capacity`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trtbench.spec import flags
from trtbench.spec.declaration import Flag, value_at
from trtbench.spec.flags import Given

from .command import LOADING, Command, reworded
from .output import DetailsOption, FilesOption, FormatOption, Output

if TYPE_CHECKING:
    from trtbench.measure.harness import Harness
    from trtbench.spec.result import Result

_SEARCHED = {
    "--max-batch": "The largest batch limit to try, or a list of those to try. Default: what the "
    "engine takes, up to 256.",
    "--max-delay": "The longest delay to try, or a list of those to try.",
    "--streams": "The numbers of streams to try. Default: 1 to 4.",
}
_REWORDED = {
    "--buckets": "The lengths to pad requests to, or none. Default: chosen from their lengths.",
    "--rate": "Find the lowest latency at this rate, or how many GPUs it takes.",
    "--duration": "The length of the run that confirms the answer. Default: 4 to 20 s.",
}


def capacity(
    typed: Given,
    model: Annotated[Path, typer.Argument(metavar="MODEL")],
    format: FormatOption = "table",
    output: FilesOption = None,
    details: DetailsOption = False,
) -> int:
    """Find the most requests a second that keep the limits, and how to serve them.

    # How much traffic can one GPU take, and with which Triton settings?
    trtbench capacity model.engine --max-p99 80ms --cuda-graph -o config.pbtxt
    # How many GPUs does my traffic need?
    trtbench capacity model.engine --max-p99 80ms --rate 500/s

    It searches the batch limit, the delay, the streams and any buckets, and confirms the best in
    a fresh run. It exits 1 if no setting keeps the limits.
    """
    from trtbench.capacity.command import find_capacity
    from trtbench.capacity.space import Choices
    from trtbench.files.paths import files_named
    from trtbench.spec.flag_parsing import one_run_settings, run_settings

    from .measurement import measure_and_write

    def values(flag: Flag) -> list[Any]:
        if flag not in typed:
            return []
        return [value_at(settings, flag.field) for settings in run_settings({flag: typed[flag]})]

    searched = [flags.BY_NAME[name] for name in _SEARCHED]
    fixed = {flag: texts for flag, texts in typed.items() if flag not in searched}
    settings = one_run_settings(fixed, "capacity")
    batches, delays, streams = map(values, searched)
    choose_buckets = flags.BY_NAME["--buckets"] not in typed
    choices = Choices(batches, delays, streams, choose_buckets).resolved(settings)
    named = map(Path, files_named(settings, "written", "log", "cache", "read"))
    out = Output(format, output, details, [model, *named])
    out.check_not_read([(model, settings)])
    out.require_layers(has_layers=False)

    def measure(harness: "Harness") -> "Result":
        return find_capacity(harness, model, settings, choices)

    return measure_and_write(measure, out, journal=None)


_SEARCH_FLAGS = [flags.BY_NAME[name] for name in (*_SEARCHED, *_REWORDED, "--arrivals", "--price")]
COMMAND = Command(
    capacity,
    {
        "Output": flags.group("name"),
        "Limits": flags.group("limits"),
        "The search": reworded(_SEARCH_FLAGS, _SEARCHED | _REWORDED),
        "Reading a trace": [flag for flag in flags.group("load") if flag.name.startswith("--arrivals-")],
        "Workload": [
            flag for flag in flags.group("workload") if flag.name not in ("--batch", "--streams", "--buckets")
        ],
        "The check of padding": flags.group("tolerance"),
        "Generation": flags.group("generation"),
        **LOADING,
    },
    common="--max-p99 --max-latency --max-memory --rate --max-batch --max-delay --streams "
    "--arrivals --input --buckets --price --shapes --cuda-graph --output --format --details",
)
