"""Tables for spreadsheets and data frames. Scripts rely on the columns: add new ones at the end."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from trtbench.accuracy import wording
from trtbench.compare.pairing import by_case
from trtbench.spec import metrics
from trtbench.spec.result import Comparison, Failure, Interval, Limit, Result, Run, Slice, Stage, StageChange, Unjudged
from trtbench.spec.tuning import Candidate
from trtbench.text import visible
from trtbench.units import format_shapes

_Row = dict[str, object]
_Unjudged = dict[str, list[Unjudged]]

# Columns keep their places, so a metric that is in neither of these lists comes last of all.
_METRICS = (*("gpu_ms", "pipelined_gpu_ms", "latency_ms", "enqueue_ms", "h2d_ms", "d2h_ms"), "trtexec_latency_ms")
_LATER_METRICS = (
    *("first_token_ms", "inter_token_ms", "request_ms", "request_first_token_ms", "queue_ms"),
    *("service_ms", "gap_ms"),
)
_STATISTICS = "count min median mean p90 p95 p99 max cv_percent median_low median_high"
_MEMORY = "total weights activations io context temporary other host_peak"

_PLACE_COLUMNS = ("host", "gpu_uuid")
_SETTING_COLUMNS = (
    *("name", "status", "created", "tool", "gpu", "driver", "runtime", "runtime_version"),
    *("engine", "engine_bytes", "shapes", "batch", "streams", "graph", "transfers", "processes"),
)
_FIGURE_COLUMNS = (
    *("throughput_per_s", "throughput_per_s_low", "throughput_per_s_high"),
    *("samples_per_s", "energy_per_inference_j"),
    *(f"memory_{part}_bytes" for part in _MEMORY.split()),
    *("warnings", "message"),
)
_LATER_COLUMNS = (
    *("arrivals", "offered_per_s", "achieved_per_s", "overloaded", "max_batch", "max_delay_ms"),
    *("mean_batch", "busy", "energy_per_request_j", "late_p99_ms", "capacity_per_s"),
    "gpus_needed",
    *("shared_with", "tokens_per_s", "prompt_tokens", "new_tokens", "cache_bytes"),
    *("part", "part_name", "repeat", "samples"),
)
# Only a result that has any of these has the column.
_OPTIONAL_COLUMNS = ("buckets", "padding_share", "cost_per_million", "cost_per_hour", "currency")
_COMPARISON_COLUMNS = (
    *("name", "status", "metric", "statistic", "base", "new", "ratio", "ratio_low", "ratio_high"),
    *("verdict", "gated", "failed", "threshold", "confidence", "evidence", "count"),
    *("advice", "message", "part", "part_name", "change_ms", "share", *_PLACE_COLUMNS),
)
_ACCURACY_COLUMNS = (  # only a result with task metrics has these
    *("accuracy", "accuracy_low", "accuracy_high", "accuracy_bound", "accuracy_passed"),
    *("accuracy_samples", "new_score", "reference_score"),
)
_LAYER_COLUMNS = (
    *("name", "created", "position", "layer", "ms", "method", "type", "precision", "reformat"),
    *("onnx_nodes", "kernels", "kind", "flops", "bytes", "bound", "roof_ms"),
)
_CHANGE_COLUMNS = (
    *("name", "status", "base_layers", "new_layers", "base_ms", "new_ms", "change_ms", "share"),
    *("base_precision", "new_precision", "verdict", "change_ms_low", "change_ms_high", "changed"),
)


def render(result: Result) -> str:
    """A row for each run, or for each comparison if there are any, and one for each failure.

    The rows of stages, shapes and task metrics come last, and are told from those by their `part`.
    """
    failures = map(_failure_row, result.failures)
    unjudged = by_case(result.unjudged)
    accuracy_rows = list(_accuracy_rows(result.runs))
    last_columns: Sequence[str] = _ACCURACY_COLUMNS if accuracy_rows else ()
    if result.comparisons:
        stages = map(_stage_change_row, result.stage_changes)
        rows = [*_comparison_rows(result, unjudged), *failures, *stages]
        return _table([*_COMPARISON_COLUMNS, *last_columns], rows + accuracy_rows)
    rows = [_run_row(run) | _outcome(result, [run], unjudged) for run in result.runs]
    rows += failures
    for run in result.runs:
        rows += [_part_row(run, part) for part in _parts(run)]
    if result.candidates:
        rows += map(_candidate_row, result.candidates)
        last_columns = (*_ACCURACY_COLUMNS, "ratio", "ratio_low", "ratio_high", "command")
    return _table([*_run_columns(result.runs), *last_columns], rows + accuracy_rows)


def _run_columns(runs: Sequence[Run]) -> list[str]:
    keys = [key for key, metric in metrics.METRICS.items() if not metric.read]
    for run in runs:
        keys += run.metrics
    for run in runs:
        for part in _parts(run):
            keys += part.metrics
    newest = [key for key in dict.fromkeys(keys) if key not in _METRICS + _LATER_METRICS]
    return [
        *_SETTING_COLUMNS,
        *_metric_columns(_METRICS),
        *_FIGURE_COLUMNS,
        *_LATER_COLUMNS,
        *_metric_columns(_LATER_METRICS),
        *_PLACE_COLUMNS,
        *_metric_columns(newest),
        *(name for name in _OPTIONAL_COLUMNS if any(_fields(run.load).get(name) for run in runs)),
    ]


def _metric_columns(keys: Sequence[str]) -> Iterator[str]:
    for key in keys:
        yield from (f"{key}_{statistic}" for statistic in _STATISTICS.split())
        if metrics.metric(key).of_requests:
            yield f"{key}_p999"


def render_layers(result: Result) -> str:
    """A row for each layer of each run, or for each layer change if there are any."""
    if result.layer_changes:
        rows = (vars(row) | _ends("change_ms", row.interval_ms) for row in result.layer_changes)
        return _table(_CHANGE_COLUMNS, rows)
    return _table(_LAYER_COLUMNS, _layer_rows(result.runs))


def _run_row(run: Run) -> _Row:
    row: _Row = {
        "name": run.name,
        "created": run.created,
        "tool": run.method.tool,
        "gpu": run.environment.gpu,
        "driver": run.environment.driver,
        "runtime": run.environment.runtime,
        "runtime_version": run.environment.runtime_version,
        "engine": run.engine.path,
        "engine_bytes": run.engine.size_bytes,
        "shapes": format_shapes(run.shapes),
        "batch": run.batch,
        "streams": run.method.streams,
        "graph": run.method.graph,
        "transfers": run.method.transfers,
        "processes": len(run.processes) or None,
        "throughput_per_s": run.throughput_per_s,
        **_ends("throughput_per_s", run.throughput_interval),
        "samples_per_s": run.samples_per_s,
        "energy_per_inference_j": run.energy_per_inference_j,
        **{f"memory_{part}_bytes": size for part, size in run.memory_bytes.items()},
        "warnings": [notice.code for notice in run.warnings],
        **_fields(run.load),
        **_fields(run.generation),
        "tokens_per_s": run.tokens_per_s,
        "shared_with": list(run.method.shared_with or ()),
    }
    return row | _statistics(run)


def _fields(record: object | None) -> _Row:
    return vars(record) if record else {}


def _parts(run: Run) -> list[Slice]:
    """The stages of a pipeline, the shapes of a folder of samples, and the buckets of traffic."""
    shapes = run.dataset.by_shape if run.dataset else []
    return [*run.stages, *shapes, *_buckets(run)]


def _buckets(run: Run) -> list[Slice]:
    return (run.load and run.load.by_bucket) or []


def _part_row(run: Run, part: Slice) -> _Row:
    row = _statistics(part) | {"name": run.name, "created": run.created, "part_name": part.name}
    if not isinstance(part, Stage):
        return row | {"part": "bucket" if part in _buckets(run) else "shape", "samples": part.samples}
    return row | {
        "part": "stage",
        "engine": part.engine.path,
        "engine_bytes": part.engine.size_bytes,
        "shapes": format_shapes(part.shapes),
        "graph": part.graph,
        "repeat": part.repeat,
        **{f"memory_{name}_bytes": size for name, size in part.memory_bytes.items()},
        **_fields(part.generation),
    }


def _accuracy_rows(runs: Sequence[Run]) -> Iterator[_Row]:
    for run in runs:
        for metric in run.accuracy:
            yield {
                "name": run.name,
                "part": "accuracy",
                "part_name": metric.label,
                "message": wording.described(metric),
                "accuracy": metric.value,
                **_ends("accuracy", metric.interval),
                "accuracy_bound": metric.bound,
                "accuracy_passed": metric.passed,
                "accuracy_samples": metric.samples,
                "new_score": metric.new_score,
                "reference_score": metric.reference_score,
            }


def _candidate_row(candidate: Candidate) -> _Row:
    row = {"part": "candidate", "status": candidate.outcome, "message": candidate.reason}
    return vars(candidate) | row | _ends("ratio", candidate.interval)


def _stage_change_row(row: StageChange) -> _Row:
    ratio = round(row.new_ms / row.base_ms, 7) if row.base_ms and row.new_ms else None
    part = {"part": "stage", "part_name": row.stage, "gated": False, "failed": False}
    sides = {"base": row.base_ms, "new": row.new_ms, "ratio": ratio}
    return vars(row) | part | sides | _ends("ratio", row.interval)


def _statistics(measured: Run | Slice) -> _Row:
    row: _Row = {}
    for metric, summary in measured.metrics.items():
        row |= {f"{metric}_{statistic}": value for statistic, value in vars(summary).items()}
        row |= _ends(f"{metric}_median", summary.interval)
    return row


def _comparison_rows(result: Result, unjudged: _Unjudged) -> Iterator[_Row]:
    compared = by_case(result.comparisons)
    runs = by_case(result.runs)
    outcomes = {name: _outcome(result, runs.get(name, []), unjudged, rows) for name, rows in compared.items()}
    for row in result.comparisons:
        yield vars(row) | _ends("ratio", row.interval) | outcomes[row.name]
    # A case with no baseline can still break a limit, so it must not drop out of the table.
    for run in result.runs:
        if run.name not in compared:
            yield {"name": run.name, **_outcome(result, [run], unjudged)}


def _outcome(result: Result, runs: Sequence[Run], by_name: _Unjudged, rows: Sequence[Comparison] = ()) -> _Row:
    """Where a case ran, how it ended, and which of its limits and outputs did not pass."""
    unjudged = by_name.get(runs[0].name, []) if runs else []
    broken_limits = []
    wrong_outputs = []
    for run in runs:
        broken_limits += [_limit_problem(run, limit) for limit in run.limits if not limit.passed]
        for check in run.output_checks:
            if not check.passed:
                wrong_outputs.append(f"output {check.name}: {check.problem or 'wrong'}")
        wrong_outputs += [wording.verdict(metric) for metric in run.accuracy if not metric.passed]
    failed = any(row.failed for row in rows) or any(case.failed for case in unjudged)
    if any(map(result.lacks_a_figure, runs)):
        status = "error"
    elif failed or wrong_outputs or any(map(result.breaks_limits, runs)):
        status = "failed"
    elif broken_limits:
        status = "over-limit"
    elif unjudged:
        status = "not-judged"
    else:
        status = "ok"
    messages = [case.message for case in unjudged] + broken_limits + wrong_outputs
    outcome: _Row = {"status": status, "message": messages}
    if runs:
        outcome |= {key: getattr(runs[-1].environment, key) for key in _PLACE_COLUMNS}
    return outcome


def _limit_problem(run: Run, limit: Limit) -> str:
    text = f"limit on {limit.metric} {limit.statistic or ''}".rstrip()
    if run.overloaded:
        return f"{text} under overload"
    return f"{text} was not measured" if limit.value is None else text


def _failure_row(failure: Failure) -> _Row:
    status = {0: "not-judged", 1: "failed"}.get(failure.exit_code, "error")
    return {"name": failure.name, "status": status, "message": failure.message.replace("\n", " ")}


def _layer_rows(runs: Sequence[Run]) -> Iterator[_Row]:
    for run in runs:
        method = run.layer_profile.method if run.layer_profile else None
        of_run = {"name": run.name, "created": run.created, "method": method}
        for position, layer in enumerate(run.layers, 1):
            yield vars(layer) | of_run | {"position": position, "layer": layer.name}


def _ends(column: str, interval: Interval | None) -> _Row:
    return {f"{column}_low": interval[0], f"{column}_high": interval[1]} if interval else {}


def _table(columns: Sequence[str], rows: Iterable[_Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        writer.writerow([_cell(row.get(column)) for column in columns])
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, list):
        value = " | ".join(map(str, value))
    if not isinstance(value, str):
        return value
    # Spreadsheets run a formula even in a quoted cell. A leading tab or CR is spelled out already.
    text = visible(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
