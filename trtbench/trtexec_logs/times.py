"""The times export: one row for each inference."""

import operator
from array import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trtbench.errors import InputError
from trtbench.files.json_text import parse_json
from trtbench.spec.result import LONGEST_MS

from .figures import COMPUTE, COPIES

DEFAULT_WARM_UP_MS = 200.0

# Enqueue time is not among these: a row has only its two ends, which are too coarse to subtract.
_METRICS = (COMPUTE, "trtexec_latency_ms", *COPIES)
_KEYS = ("computeMs", "latencyMs", "h2dMs", "d2hMs", "startH2dMs", "startComputeMs", "endD2hMs")
_EARLY_KEYS = ("computeMs", "latencyMs", "inMs", "outMs", "startInMs", "startComputeMs", "endOutMs")
_COMPUTE_MS = _KEYS.index("computeMs")
_START = _KEYS.index("startH2dMs")
_COMPUTE_START = _KEYS.index("startComputeMs")
_END = _KEYS.index("endD2hMs")

Samples = NDArray[np.float64]


@dataclass(frozen=True)
class Times:
    rows: Samples  # one for each inference, with a column for each of `_KEYS`
    # The results of `median_ms`, by its argument.
    _medians: dict[float | None, float] = field(default_factory=dict, init=False)

    def after_warm_up(self, warm_up_ms: float | None) -> "Times":
        """The rows without the warm-up, which is in the file, unmarked, only before 8.5."""
        limit = DEFAULT_WARM_UP_MS if warm_up_ms is None else warm_up_ms
        measured = self.rows[:, _COMPUTE_START] >= limit
        # A run that ends before the limit had a shorter warm-up.
        if measured.all() or not measured.any():
            return self
        return Times(self.rows[measured])

    def samples(self) -> dict[str, Samples]:
        """Each metric's times. Copies that were not made are written as zeros, and left out."""
        columns = zip(_METRICS, self.rows.T, strict=False)
        return {metric: column for metric, column in columns if column.any()}

    def median_ms(self, warm_up_ms: float | None) -> float:
        """The median compute time. It is kept: every log in a folder may be checked against it."""
        if warm_up_ms not in self._medians:
            compute_ms = self.after_warm_up(warm_up_ms).rows[:, _COMPUTE_MS]
            self._medians[warm_up_ms] = float(np.median(compute_ms))
        return self._medians[warm_up_ms]

    def throughput_per_s(self) -> float | None:
        wall_ms = float(self.rows[:, _END].max() - self.rows[:, _START].min())
        return len(self.rows) / wall_ms * 1e3 if wall_ms > 1e-6 else None


def read_times(text: str) -> Times:
    tail = text[-4096:]
    if not tail.rstrip().endswith("]") and not tail.isspace():
        raise InputError("its JSON is cut off, or has more after it.", "Use the file as written.")
    keys = _EARLY_KEYS if '"inMs"' in text[:4096] else _KEYS
    rows = _rows(text, keys)
    valid = (rows >= 0) & (rows < LONGEST_MS)
    if not valid.all():
        raise _bad_value(int(valid.argmin()), keys)
    if not rows[:, _COMPUTE_MS].any():
        raise InputError("every computeMs in it is zero.")
    return Times(rows)


def _rows(text: str, keys: tuple[str, ...]) -> Samples:
    pick = operator.itemgetter(*keys)
    values = array("d")

    # Each row is dropped as soon as it is read: a million dictionaries would take a gigabyte.
    def keep(row: dict[str, Any]) -> None:
        try:
            values.extend(pick(row))
        except KeyError as error:
            raise InputError(f"row {len(values) // len(keys) + 1} has no {error}.") from None
        except (TypeError, OverflowError):
            raise _bad_value(len(values), keys) from None

    document = parse_json(text, object_hook=keep)
    if not isinstance(document, list) or not document or len(values) != len(document) * len(keys):
        raise InputError("it is not a list of timed inferences.")
    return np.frombuffer(values, dtype=np.float64).reshape(-1, len(keys))


def _bad_value(index: int, keys: tuple[str, ...]) -> InputError:
    row, column = divmod(index, len(keys))
    return InputError(f"{keys[column]} of row {row + 1} is not a time.")
