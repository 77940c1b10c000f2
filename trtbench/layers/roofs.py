"""A card's roofs: the best that TensorRT itself does on it with one large layer."""

import contextlib
import hashlib
import json
import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from trtbench import codec
from trtbench.errors import InputError, MachineError, TrtbenchError
from trtbench.files import disk
from trtbench.files.scratch import scratch_folder
from trtbench.measure.case import Case
from trtbench.measure.harness import Harness
from trtbench.models.onnx.self_test_models import import_onnx
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.result import Environment, Roofs, Summary
from trtbench.spec.settings import RunSettings

# ONNX's name for each precision's type.
_FLOATS = {"fp32": "float", "tf32": "float", "fp16": "float16", "bf16": "bfloat16"}
_QUANTISED = {"int8": "int8", "fp8": "float8e4m3fn"}
_TINY = 64  # the elements of the smallest addition, of which the others are multiples
_BYTES_PER_ADD = 12  # two floats are read, and one is written
_REST_S = 0.003


def addition(count: int) -> str:
    """A graph in ONNX's text form that adds two vectors of this length."""
    return f"(float[{count}] a, float[{count}] b) => (float[{count}] y) {{ y = Add(a, b) }}"


def product(precision: str, side: int) -> str:
    """A graph in ONNX's text form that multiplies two square matrices."""
    shape = f"[{side}, {side}]"
    if precision in _FLOATS:
        matrix = f"{_FLOATS[precision]}{shape}"
        return f"({matrix} a, {matrix} b) => ({matrix} y) {{ y = MatMul(a, b) }}"
    matrix = f"{_QUANTISED[precision]}{shape}"
    return f"""({matrix} a, {matrix} b) => (float16{shape} y) <float s = {{0.01}}> {{
        c = DequantizeLinear(a, s) d = DequantizeLinear(b, s) e = MatMul(c, d) y = Cast<to=10>(e)
    }}"""


def save(graph: str, path: Path) -> Path:
    onnx = import_onnx("Measuring the roofs")
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> m {graph}'), path)
    return path


def _count_that_moves(size_bytes: int) -> int:
    return size_bytes // _BYTES_PER_ADD // _TINY * _TINY


def _gb_per_s(count: int, time_ms: float) -> float:
    return _BYTES_PER_ADD * count / time_ms / 1e6


class _Probes:
    def __init__(self, harness: Harness, card: Environment, like: RunSettings) -> None:
        self.disturbed = False  # another process was on the GPU during one of them
        self._harness = harness
        self._card = card
        self._settings = RunSettings(
            runtime="rtx" if card.runtime == "rtx" else "tensorrt",
            device=like.device,
            timeout_s=like.timeout_s,
            transfers=False,
            cuda_graph=True,
            use_engine_cache=False,
            build=BuildSettings(strongly_typed=card.runtime != "rtx"),
        )

    def _time(self, what: str, graph: str, tf32: bool = True, idle_s: float = 0) -> Summary:
        """Build a graph, and return its GPU times."""
        build = replace(self._settings.build, tf32=tf32)
        settings = replace(self._settings, build=build, idle_s=idle_s)
        with scratch_folder() as folder:
            model = save(graph, Path(folder, f"{what.replace(' ', '-')}.onnx"))
            label = f"Measuring this card's {what}, once"
            (process,) = self._harness.measure(Case(what, model, settings), label).processes
        self.disturbed |= any(reading.other_processes for reading in process.readings)
        times = process.metrics.get("gpu_ms")
        if not times or not times.min:
            raise MachineError("The stream cannot be held, so a kernel cannot be timed alone.")
        return times

    def memory(self) -> Roofs:
        """The roofs of its memory and of its L2 cache, and the least time of any kernel."""
        l2_bytes = self._card.l2_bytes or 0
        memory_bytes = self._card.gpu_memory_bytes or 0
        cached_count = _count_that_moves(l2_bytes // 2)
        uncached_count = _count_that_moves(min(16 * l2_bytes, memory_bytes // 16))
        floor_ms = self._time("least time", addition(_TINY)).median or 0
        uncached_ms = self._time("memory", addition(uncached_count)).min or 0
        cached_ms = self._time("cache", addition(cached_count)).median or 0
        memory_rate = _gb_per_s(uncached_count, uncached_ms)
        # A kernel that fits in the cache is so short that its launch is much of its time.
        cache_rate = _gb_per_s(cached_count, max(cached_ms - floor_ms, cached_ms / 4))
        return Roofs(
            memory_gb_per_s=round(memory_rate, 1),
            l2_gb_per_s=round(max(cache_rate, memory_rate), 1),
            l2_bytes=l2_bytes,
            floor_ms=floor_ms,
        )

    def tflops_per_s(self, precision: str) -> float:
        """The better of two products, which are larger on a larger card.

        Back to back, one may meet a power cap that a layer does not. With rests, a card that saves
        power may lower its clock.
        """
        largest_side = math.isqrt((self._card.gpu_memory_bytes or 0) // 1024)
        side = min(1 << (largest_side.bit_length() - 1), 8192)  # a power of two
        rates = []
        for what, size, idle_s in (("roof", side, 0), ("roof at rest", side // 2, _REST_S)):
            graph = product(precision, size)
            times = self._time(f"{precision} {what}", graph, precision != "fp32", idle_s)
            rates.append(2 * size**3 / (times.min or 0) / 1e9)
        return float(f"{max(rates):.5g}")


def _cache_file(card: Environment) -> Path:
    key = (card.gpu_uuid, card.sm_count, card.power_mode, card.driver, card.runtime_version)
    name = hashlib.sha256(repr((*key, _REST_S)).encode()).hexdigest()[:24]
    return disk.cache_folder() / f"{name}.roofs"


def roofs_of(
    harness: Harness, card: Environment, precisions: Collection[str], like: RunSettings
) -> tuple[Roofs, list[str]]:
    """A card's roofs, and why any of the precisions has none.

    Only what the cache lacks is measured, and it is kept unless the GPU was shared.
    """
    path = _cache_file(card)
    probes = _Probes(harness, card, like)
    cached = None
    with contextlib.suppress(OSError, ValueError, InputError):
        cached = codec.coerce(Roofs, json.loads(path.read_bytes()), "the roofs")
    roofs = cached or probes.memory()
    wanted = set(precisions) & {*_FLOATS, *_QUANTISED}
    if "fp32" in wanted:
        wanted.add("tf32")
        if card.runtime == "rtx":  # TensorRT-RTX cannot be told to leave TF32 out
            wanted.remove("fp32")
    rates = dict(roofs.tflops_per_s)
    problems = []
    for precision in sorted(wanted - rates.keys()):
        try:
            rates[precision] = probes.tflops_per_s(precision)
        except TrtbenchError as error:
            problems.append(f"The roof for {precision} was not measured. {error.message}")
    roofs = replace(roofs, tflops_per_s=rates)
    if roofs != cached and not probes.disturbed:
        with contextlib.suppress(TrtbenchError):
            disk.write_text(path, json.dumps(codec.encode(roofs)))
    return roofs, problems
