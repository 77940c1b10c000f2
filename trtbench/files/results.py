"""Reading a result file of trtbench's own."""

import json
import re
from collections.abc import Iterator
from typing import NoReturn

from trtbench import codec
from trtbench.errors import InputError
from trtbench.spec.result import LONGEST_MS, SCHEMA, Process, Result, Run

from .json_text import parse_json

SIZE_LIMIT = 512 << 20


def read_result(text: str) -> Result:
    def refuse(word: str) -> NoReturn:
        raise InputError(f"it holds {word}, which JSON does not allow.")

    document = parse_json(text, parse_constant=refuse)
    schema = document.get("schema")
    if schema != SCHEMA:
        version = re.fullmatch(r"trtbench\.result/(\d{1,9})", str(schema))
        if version and int(version[1]) > int(SCHEMA.rpartition("/")[2]):
            raise InputError(
                f"a newer trtbench wrote it, as {schema}, and this one reads {SCHEMA}.", "Upgrade trtbench to read it."
            )
        raise InputError(f"its schema is not {SCHEMA}.", "Give a JSON result of trtbench's.")
    result = codec.decode(Result, document)
    for run in (*result.runs, *result.base_runs):
        _check_figures(run)
    return result


def _check_figures(run: Run) -> None:
    """Refuse what the types let through, yet no measurement gives."""
    for what, values in _figures(run):
        if min(values, default=0) < 0:
            raise InputError(f"{what} of '{run.name}' is negative.")
        if max(values, default=0) >= LONGEST_MS:
            raise InputError(f"{what} of '{run.name}' is too large.")
    try:
        json.dumps(run.settings, allow_nan=False)
    except ValueError:
        raise InputError(f"the settings of '{run.name}' hold a number out of range.") from None


def _figures(run: Run) -> Iterator[tuple[str, list[float]]]:
    """The times and rates that comparisons and reports compute with."""
    sources: list[Run | Process] = [run, *run.processes]
    for source in sources:
        yield "throughput_per_s", [source.throughput_per_s or 0]
        for metric, summary in source.metrics.items():
            yield metric, [value for value in vars(summary).values() if isinstance(value, float)]
    for process in run.processes:
        yield from process.samples.items()
        yield "a layer's time", process.layer_ms or []
    yield "a layer's time", [layer.ms or 0 for layer in run.layers]
    if run.layer_profile:
        spans = run.layer_profile.timeline
        yield "a kernel's time", [span.ms for span in spans]
        yield "a kernel's time", [abs(span.start_ms) for span in spans]
