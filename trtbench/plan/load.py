"""Stored results read back: trtbench's own files and trtexec's, one at a time or by the folder."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from trtbench import codec
from trtbench.analysis import history
from trtbench.analysis.conclusion import conclude
from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.builds import is_engine
from trtbench.spec.result import SCHEMA, Process, Result, Run, Summary
from trtbench.spec.settings import PathLike, as_paths
from trtbench.trtexec import kinds
from trtbench.trtexec.exports import parse_json
from trtbench.trtexec.figures import COPIES, LONGEST_MS

if TYPE_CHECKING:
    from trtbench.trtexec.joining import Group
    from trtbench.trtexec.parts import Part

SIZE_LIMIT = 512 << 20

_WHAT_IS_READ = (
    "Give a JSON result of trtbench's, a trtexec console log, "
    "or what trtexec's --exportTimes, --exportProfile or --exportLayerInfo wrote."
)


def load(*paths: PathLike | Sequence[PathLike]) -> Result:
    """The results in these files and folders, as one.

    trtbench's own JSON and trtexec's logs and exports are told apart by content, and the several
    files of one trtexec run are joined. Anything unreadable raises InputError.
    """
    if not paths:
        raise InputError("No results were named.", _WHAT_IS_READ)
    files: dict[str, Result | list[Part]] = {}
    for path in (path for each in paths for path in as_paths(each)):
        if os.path.isdir(path):
            found = [_read_once(files, file) for file in _stored_files(path)]
            if not any(found):
                raise InputError(f"{path} holds no results.", _WHAT_IS_READ)
        elif not _read_once(files, path):
            raise InputError(
                f"{path} is a trtexec log with no timings in it.",
                "Use the log of a run without --skipInference, --buildOnly or --help.",
            )
    parts = [part for read in files.values() if isinstance(read, list) for part in read]
    runs = _trtexec_runs(parts) if parts else {}
    return _merged(
        [
            read
            if isinstance(read, Result)
            else Result(runs=[runs[part] for part in read if part in runs])
            for read in files.values()
        ]
    )


def is_stored(path: Path) -> bool:
    """Whether `path` is for `load`, and not an engine, a model or a folder of engines.

    Logs often lie beside the engines that they built, so engines directly in a folder decide.
    """
    try:
        if os.path.isdir(path):
            return not any(map(is_engine, path.iterdir())) and any(_stored_files(path))
        if os.path.isfile(path):
            return kinds.kind_of_file(path) is not None
    except (InputError, OSError):
        return False
    return os.path.exists(path)  # a pipe can be read only once, and an engine is read many times


def _stored_files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> NoReturn:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted((name for name in folders if name[0] != "."), key=_natural)
        for name in sorted((name for name in names if name[0] != "."), key=_natural):
            path = Path(parent, name)
            if path.is_file() and (kinds.kind_of_file(path) or _is_lost_result(path)):
                yield path


def _is_lost_result(path: Path) -> bool:
    """`> result.json` leaves nothing if the command fails, and also catches a container's banner.

    Skipping such a file would shorten a history in silence.
    """
    if path.suffix != ".json":
        return False
    head = kinds.head_of(path)
    return not head.strip() or kinds.line_of_late_json(head) is not None


def _natural(name: str) -> list[str]:
    """A sort key that puts job9 before job10."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def _read_once(files: "dict[str, Result | list[Part]]", path: Path) -> "Result | list[Part]":
    """A file that is named twice is still one piece of evidence."""
    key = os.path.realpath(path) if os.path.exists(path) else str(path)
    if key not in files:
        files[key] = _read(path)
    return files[key]


def _read(path: Path) -> "Result | list[Part]":
    is_model = is_engine(path) or (path.suffix == ".onnx" and os.path.isfile(path))
    if is_model and not kinds.kind_of_file(path):
        raise InputError(f"{path} is a model, not a result.", "Time it with `trtbench run`.")
    text = disk.read_text(path, SIZE_LIMIT)
    kind = kinds.kind_of_text(text)
    if kind is None and (line := kinds.line_of_late_json(text)):
        raise InputError(
            f"{path} has other text before its JSON, which starts at line {line}.",
            "Remove that text. `-o PATH` writes a result without what else goes to the console.",
        )
    if kind is None:
        problem = "is empty" if not text or text.isspace() else "is not a result"
        raise InputError(f"{path} {problem}.", _WHAT_IS_READ)
    try:
        if kind == "result":
            return _own_result(kinds.bare_json(text))
        from trtbench.trtexec.parts import read_parts  # late, since it imports NumPy

        return read_parts(path, kind, text)
    except InputError as error:
        raise InputError(f"Cannot use {path}: {error.message}", error.remedy) from None


def _own_result(text: str) -> Result:
    def refuse(word: str) -> NoReturn:
        raise InputError(f"it holds {word}, which JSON does not allow.")

    document = parse_json(text, parse_constant=refuse)
    schema = document.get("schema")
    if schema != SCHEMA:
        version = re.fullmatch(r"trtbench\.result/(\d{1,9})", str(schema))
        if version and int(version[1]) > int(SCHEMA.rpartition("/")[2]):
            raise InputError(
                f"a newer trtbench wrote it, as {schema}, and this one reads {SCHEMA}.",
                "Upgrade trtbench to read it.",
            )
        raise InputError(f"its schema is not {SCHEMA}.", _WHAT_IS_READ)
    result = codec.decode(Result, document)
    for run in (*result.runs, *result.base_runs):
        _check_figures(run)
    return result


def _check_figures(run: Run) -> None:
    """What the types let through, yet no measurement gives."""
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
    spans = run.layer_profile.timeline if run.layer_profile else []
    yield "a layer's time", [layer.ms or 0 for layer in run.layers]
    yield "a kernel's time", [ms for span in spans for ms in (span.ms, abs(span.start_ms))]


def _trtexec_runs(parts: "list[Part]") -> "dict[Part, Run]":
    """Each run, under the part that leads it."""
    from trtbench.trtexec import joining

    return {
        joining.leader(group): _with_samples(joining.described_run(group), group)
        for group in joining.group_parts(parts)
    }


def _with_samples(run: Run, group: "Group") -> Run:
    from trtbench.analysis import summary
    from trtbench.trtexec.joining import leader

    export = group["times"].times if "times" in group else None
    if export is None:
        return run
    times = export.after_warm_up(leader(group).warm_up_in(export))
    samples = times.samples()
    transfers = run.method.transfers
    if transfers is None:
        transfers = not samples.keys().isdisjoint(COPIES)
    process = summary.process_of({m: v for m, v in samples.items() if transfers or m not in COPIES})
    rate = run.throughput_per_s or times.throughput_per_s()
    throughput = summary.rounded(rate) if rate else None
    return dataclasses.replace(
        run,
        method=dataclasses.replace(run.method, transfers=transfers),
        metrics=run.metrics
        | {m: _as_logged(s, run.metrics.get(m)) for m, s in process.metrics.items()},
        throughput_per_s=throughput,
        samples_per_s=summary.rounded(rate * run.batch) if rate and run.batch else None,
        processes=[dataclasses.replace(process, throughput_per_s=throughput)],
    )


def _as_logged(computed: Summary, logged: Summary | None) -> Summary:
    """trtexec picks its percentiles its own way, and the figures that it printed stand."""
    printed = {
        name: value for name, value in vars(logged or Summary()).items() if value is not None
    }
    return dataclasses.replace(computed, **printed)


def _merged(results: Sequence[Result]) -> Result:
    if len(results) == 1:
        return results[0]
    lists: dict[str, Any] = {
        name: [item for result in results for item in getattr(result, name)]
        for name, value in vars(results[0]).items()
        if isinstance(value, list)
    }
    lists["runs"] = list({(run.name, history.identity(run)): run for run in lists["runs"]}.values())
    lists |= {name: history.by_date(lists[name]) for name in ("runs", "base_runs")}
    versions = {result.trtbench_version for result in results}
    merged = Result(trtbench_version=versions.pop() if len(versions) == 1 else None, **lists)
    compared = merged.base_runs or merged.unjudged
    return dataclasses.replace(merged, conclusion=conclude(merged) if compared else None)
