"""Torch-TensorRT archives, which hold each plan as base64 text in a pickle or in the graph.

Unpickling runs code, so nothing is unpickled: a plan is found by how its base64 begins.
"""

import base64
import binascii
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files.disk import atomic_write

from .archive import Archive
from .extent import COPY_AGAIN, Candidate, Extent, printable, untimed_note
from .lookalikes import checkpoint_error

_PYTORCH = re.compile(r"(^|/)(data\.pkl|archive_format|serialized_exported_program\.json)$")
# Pickles, graphs and code. Tensors, which are most of an archive, are never read.
_WANTED = re.compile(r"\.(pkl|json|pt|py)$|custom_obj[^/]*$|data/constants/(?!tensor_)[^/]+$")
_PLAN = re.compile(rb"(?:ZnRyd|cHRyd|dnRyd)[A-P]")  # ftrt, ptrt, vtrt
_GRAPH_OPERATION = re.compile(rb'"target": ?"torch\.ops\.(?!tensorrt\.|aten\.(?:_assert|sym_))')
_SCRIPT_OPERATION = re.compile(rb"[ (]torch\.\w{1,48}\(")
_QUOTE = re.compile(rb'"')
_DEVICE = re.compile(r"\d+%(\d+)%(\d+)%\d+%(.+)")  # index, major, minor, kind, name

# Pickle's opcodes for text and bytes, by the width of the length that follows them, with the
# lengths that each is used for.
_STRING_OPCODES = ((8, b"\x8d\x8e", range(1 << 32, 1 << 40)), (4, b"XB", range(1 << 32)), (1, b"\x8cC", range(1 << 8)))
_MEMO = re.compile(rb"|\x94|q.|r....", re.DOTALL)

_CHUNK = 1 << 20  # a multiple of 4, as base64 needs
_LONGEST_MATCH = 64
_LOOK_BEHIND = 1024
_MOST_PLANS = 4096


def matches(names: list[str]) -> bool:
    return any(_PYTORCH.search(name) for name in names)


def find(archive: Archive) -> list[Candidate]:
    plans: list[Candidate] = []
    operations = 0
    pickle_head = b""
    for name, member in archive.members(lambda name: bool(_WANTED.search(name))):
        if name.endswith(".py"):
            operations += _count(_SCRIPT_OPERATION, member)
            continue
        if name.endswith(".json"):
            operations += _count(_GRAPH_OPERATION, member)
        elif name.endswith("data.pkl"):
            pickle_head = member.read(0, _LOOK_BEHIND)
        for plan in _plans(name, member):
            plans.append(plan)
            if len(plans) > _MOST_PLANS:
                raise InputError(f"{archive.path} holds more than {_MOST_PLANS:,} plans.")
    if not plans:
        raise checkpoint_error(archive.path, pickle_head)
    note = untimed_note("archive", len(plans), operations)
    return [replace(plan, metadata=plan.metadata | note) for plan in plans]


def decoded_size(text: Extent) -> int:
    return text.size // 4 * 3 - text.read(max(text.size - 2, 0), 2).count(b"=")


def decode(text: Extent, scratch: Path, what: str) -> Extent:
    """Write the plan that `text` encodes to a new file in `scratch`."""
    target = scratch / f"{os.urandom(8).hex()}.plan"
    with atomic_write(target) as file:
        for start in range(0, text.size, _CHUNK):
            try:
                file.write(base64.b64decode(text.read(start, _CHUNK), validate=True))
            except binascii.Error:
                raise InputError(f"{what} is damaged: it is not base64.", COPY_AGAIN) from None
    return Extent.of_file(target)


def _plans(member_name: str, member: Extent) -> Iterator[Candidate]:
    end = 0
    while (start := next(_positions(_PLAN, member, end), None)) is not None:
        before = member.read(max(start - _LOOK_BEHIND, 0), min(start, _LOOK_BEHIND))
        metadata: dict[str, str] = {}
        if pickled := next(_pickled_lengths(before), None):
            # The opcodes after a string are letters too, so only its length says where it ends.
            opcode, size = pickled
            metadata = _describe(before[:opcode])
        elif before.endswith(b'"'):
            size = next(_positions(_QUOTE, member, start), member.size) - start
        else:
            size = 0
        if size:
            yield Candidate(
                name=metadata.get("name") or member_name,
                content=member.part(start, size),
                base64=True,
                metadata=metadata | {"member": member_name},
            )
        end = start + max(size, 1)


def _pickled_lengths(before: bytes) -> Iterator[tuple[int, int]]:
    """Each way to read the end of `before` as a string's opcode: its position, and the length."""
    for width, opcodes, lengths in _STRING_OPCODES:
        opcode = len(before) - width - 1
        length = int.from_bytes(before[-width:], "little")
        if opcode >= 0 and before[opcode] in opcodes and length in lengths:
            yield opcode, length


def _describe(before: bytes) -> dict[str, str]:
    """A plan's metadata, from the pickled ABI version, name and device that come before it."""
    device, before = _last_string(before)
    name, before = _last_string(before)
    abi_version, _ = _last_string(before)
    if not (gpu := _DEVICE.fullmatch(device)):
        return {}
    metadata = {"name": name, "abi_version": abi_version}
    metadata |= {"gpu": gpu[3], "compute_capability": f"{gpu[1]}.{gpu[2]}"}
    return {key: value for key, value in metadata.items() if value}


def _last_string(data: bytes) -> tuple[str, bytes]:
    """The pickled string that `data` ends with, and what comes before it."""
    for start in range(len(data), 0, -1):
        for opcode, size in _pickled_lengths(data[:start]):
            if start + size <= len(data) and _MEMO.fullmatch(data, start + size):
                return printable(data[start : start + size]), data[:opcode]
    return "", b""


def _positions(pattern: re.Pattern[bytes], member: Extent, start: int) -> Iterator[int]:
    step = 4096  # grows, so that a match nearby is cheap and a long search is fast
    while start < member.size:
        for match in pattern.finditer(member.read(start, step + _LONGEST_MATCH)):
            if match.start() < step:
                yield start + match.start()
        start += step
        step = min(2 * step, _CHUNK)


def _count(pattern: re.Pattern[bytes], member: Extent) -> int:
    return sum(1 for _ in _positions(pattern, member, 0))
