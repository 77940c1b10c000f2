"""What the first bytes of a plan say."""

import struct

from trtbench.spec.plan import Header

MAGICS = (b"ftrt", b"ptrt", b"vtrt")  # 8.6 and later, 7.0 to 8.5, TensorRT-RTX
SHORTEST_HEADER = 44
_LARGEST_PLAN = 1 << 40
_SECTION = struct.Struct("<8xQQ")  # a tag and its padding, then offset and size


def parse_header(head: bytes) -> Header | None:
    """What the first bytes of a plan say, or None where they are not a plan's."""
    if not head.startswith(MAGICS):
        return None
    return Header(
        flavour="rtx" if head.startswith(b"vtrt") else "tensorrt", version=".".join(map(str, _version(head))) or None
    )


def declared_size(head: bytes) -> int | None:
    """The size that a plan claims for itself, or None where the claim cannot be trusted.

    NVIDIA does not document the header. The field is taken at its word in versions where real
    plans bear it out, and elsewhere only when the section table agrees with it.
    """
    release = _version(head)[:2]
    if not release:
        return None
    if head.startswith(b"ptrt"):
        if release != (7, 0) and not (8, 2) <= release <= (8, 5):
            return None
        size = 24 + _u64(head, 12 if release == (7, 0) else 16)
    else:
        size = _u64(head, 16)
        first, last = ((1, 6), (1, 7)) if head.startswith(b"vtrt") else ((8, 6), (10, 255))
        if not first <= release <= last and not _sections_end_at(head, size):
            return None
    return size if size <= _LARGEST_PLAN else None


def _version(head: bytes) -> tuple[int, ...]:
    """Major, minor, patch and build; empty where the bytes cannot be a version."""
    if head.startswith(b"ptrt"):
        version, majors = tuple(head[28:44:5]), range(7, 9)
    elif head.startswith(MAGICS):
        version, majors = tuple(head[24:28]), range(1 if head.startswith(b"vtrt") else 8, 100)
    else:
        return ()
    return version if len(version) == 4 and version[0] in majors else ()


def _sections_end_at(head: bytes, size: int) -> bool:
    """Whether a section table, led by the engine's entry, ends at `size` but for padding."""
    start, length = head.find(b"NGNE"), _u64(head, 8) * _SECTION.size
    if start < 0 or not 0 < length <= len(head) - start:
        return False
    end: int = max(map(sum, _SECTION.iter_unpack(head[start : start + length])))
    return 0 <= size - end < 4096


def _u64(head: bytes, offset: int) -> int:
    return int.from_bytes(head[offset : offset + 8], "little")
