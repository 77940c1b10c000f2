"""A few numbers that tell whether an output has changed."""

import zlib

import numpy as np

from trtbench.files.dtypes import Array
from trtbench.spec.result import Fingerprint

_SUMS = 8
_BLOCK = 1 << 14
# Stored results depend on these, and NumPy keeps a bit generator's raw stream as it is.
_SIGNS = np.where(np.random.PCG64(0).random_raw(_BLOCK) >> np.uint64(63), 1.0, -1.0)


class Sketch:
    """An output's fingerprint in the making, to which samples are added in any order.

    Each value goes into one sum, with a sign that looks random. The distance between two sets of
    such sums is then about that between their outputs.
    """

    def __init__(self) -> None:
        self._sums = np.zeros(_SUMS)
        self._total = self._squares = 0.0
        self._values = self._nan = self._infinite = 0

    def add(self, output: Array, sample: str) -> None:
        shift = zlib.crc32(sample.encode(errors="replace"))
        flat = output.ravel()
        self._values += flat.size
        for start in range(0, flat.size, _BLOCK):
            values = flat[start : start + _BLOCK].astype(np.float64)
            self._nan += int(np.isnan(values).sum())
            self._infinite += int(np.isinf(values).sum())
            values[~(np.abs(values) < 1e30)] = 0  # so that a mask's values do not hide the others
            self._total += float(values.sum())
            self._squares += float(np.square(values).sum())
            values *= np.roll(_SIGNS, shift + start // _BLOCK)[: values.size]
            self._sums += np.pad(values, (0, -values.size % _SUMS)).reshape(-1, _SUMS).sum(0)

    def fingerprint(self) -> Fingerprint:
        sums = [float(f"{value:.4g}") for value in self._sums]
        spread = max(self._squares - self._total**2 / max(self._values, 1), 0) ** 0.5
        return Fingerprint(
            values=self._values, nan=self._nan, infinite=self._infinite, sums=sums, spread=float(f"{spread:.4g}")
        )
