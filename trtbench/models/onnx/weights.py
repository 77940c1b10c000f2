"""The files in which an ONNX model keeps its weights."""

import mmap
import os
import re
from pathlib import Path

from trtbench.files import disk

# The entry `location: NAME` of a tensor: a key, then a value's tag and its length as a varint.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])")


def weight_files(model: Path) -> list[Path]:
    """The files that a model names and that exist. A search is far quicker than parsing it."""
    names = set()
    with disk.open_input(model) as file:
        if not os.fstat(file.fileno()).st_size:
            return []
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for end, varint in [(match.end(), match[1]) for match in _LOCATION.finditer(data)]:
                length = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(varint))
                names.add(os.fsdecode(data[end : end + length]))
    paths = [model.parent / name for name in sorted(names)]
    return [path for path in paths if os.path.isfile(path)]
