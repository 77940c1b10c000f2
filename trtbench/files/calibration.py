"""The cache that TensorRT's INT8 calibrators write."""

import math
import re
import struct
from pathlib import Path

from trtbench.errors import InputError

from .disk import read_text

_LARGEST = 64 << 20
_ENTRY = re.compile(r"(.+): *([0-9a-fA-F]{1,8})")


def read_ranges(path: Path) -> dict[str, float]:
    """Each tensor's largest magnitude. The file has its scale, as the bits of a float in hex.

    It is 0 where the calibrator found no usable range.
    """
    ranges: dict[str, float] = {}
    lines = read_text(path, _LARGEST).splitlines()
    for number, line in enumerate(map(str.strip, lines), 1):
        entry = _ENTRY.fullmatch(line)
        if entry:
            name, digits = entry.groups()
            (scale,) = struct.unpack(">f", bytes.fromhex(digits.zfill(8)))
            if len(digits) == 8 or scale == 0:
                ranges[name] = 127 * scale if 0 < scale < math.inf else 0.0
                continue
        is_header = not entry and not ranges
        if line and not is_header:
            raise InputError(f"Line {number} of the calibration cache {path} is not NAME: SCALE.")
    if not ranges:
        raise InputError(
            f"{path} is not a calibration cache: it has no line like 'input: 3c010a14'.",
            "trtbench does not calibrate. Give the file that your calibrator wrote.",
        )
    return ranges
