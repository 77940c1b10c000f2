"""A card's roofs: the best that TensorRT itself does on it with one large layer."""

import contextlib
import dataclasses
import hashlib
import json
import math
from collections.abc import Collection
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

_FLOATS = {"fp32": "float", "tf32": "float", "fp16": "float16", "bf16": "bfloat16"}
_QUANTISED = {"int8": "int8", "fp8": "float8e4m3fn"}
_TINY, _REST_S = 64, 0.003


def addition(count: int) -> str:
    """In ONNX's text form. It moves twelve bytes for each of `count`."""
    return f"(float[{count}] a, float[{count}] b) => (float[{count}] y) {{ y = Add(a, b) }}"


def product(precision: str, side: int) -> str:
    size = f"[{side}, {side}]"
    if own := _FLOATS.get(precision):
        return f"({own}{size} a, {own}{size} b) => ({own}{size} y) {{ y = MatMul(a, b) }}"
    own = _QUANTISED[precision]
    return f"""({own}{size} a, {own}{size} b) => (float16{size} y) <float s = {{0.01}}> {{
        c = DequantizeLinear(a, s) d = DequantizeLinear(b, s) e = MatMul(c, d) y = Cast<to=10>(e)
    }}"""


def save(graph: str, path: Path) -> Path:
    onnx = import_onnx("Measuring the roofs")
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> m {graph}'), path)
    return path


class _Probes:
    def __init__(self, harness: Harness, card: Environment, like: RunSettings) -> None:
        self._harness, self._card, self.disturbed = harness, card, False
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
        build = dataclasses.replace(self._settings.build, tf32=tf32)
        settings = dataclasses.replace(self._settings, build=build, idle_s=idle_s)
        with scratch_folder() as folder:
            model = save(graph, Path(folder, f"{what.replace(' ', '-')}.onnx"))
            label = f"Measuring this card's {what}, once"
            (process,) = self._harness.measure(Case(what, model, settings), label).processes
        self.disturbed |= any(reading.other_processes for reading in process.readings)
        if not (times := process.metrics.get("gpu_ms")) or not times.min:
            raise MachineError("The stream cannot be held, so a kernel cannot be timed alone.")
        return times

    def memory(self) -> Roofs:
        l2, memory = self._card.l2_bytes or 0, self._card.gpu_memory_bytes or 0
        small, large = (x // 12 // _TINY * _TINY for x in (l2 // 2, min(16 * l2, memory // 16)))
        floor_ms = self._time("least time", addition(_TINY)).median or 0
        rate = 12 * large / (self._time("memory", addition(large)).min or 0) / 1e6
        # A kernel that fits in the cache is so short that its launch is much of its time.
        cached_ms = self._time("cache", addition(small)).median or 0
        cached = 12 * small / max(cached_ms - floor_ms, cached_ms / 4) / 1e6
        return Roofs(
            memory_gb_per_s=round(rate, 1),
            l2_gb_per_s=round(max(cached, rate), 1),
            l2_bytes=l2,
            floor_ms=floor_ms,
        )

    def tflops_per_s(self, precision: str) -> float:
        """The better of two products, which are larger on a larger card.

        Back to back, one may meet a power cap that a layer does not. With rests, a card that saves
        power may lower its clock.
        """
        room = math.isqrt((self._card.gpu_memory_bytes or 0) >> 10)
        side = min(1 << (room.bit_length() - 1), 8192)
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
    """Only what the cache lacks is measured, and kept unless the GPU was shared.

    Beside the roofs, it says why any precision has none.
    """
    path, probes, known = _cache_file(card), _Probes(harness, card, like), None
    with contextlib.suppress(OSError, ValueError, InputError):
        known = codec.coerce(Roofs, json.loads(path.read_bytes()), "the roofs")
    roofs, wanted = known or probes.memory(), {*precisions} & {*_FLOATS, *_QUANTISED}
    if "fp32" in wanted:  # TensorRT-RTX cannot be told to leave TF32 out
        wanted = (wanted | {"tf32"}) - ({"fp32"} if card.runtime == "rtx" else set())
    rates, problems = dict(roofs.tflops_per_s), []
    for precision in sorted(wanted - rates.keys()):
        try:
            rates[precision] = probes.tflops_per_s(precision)
        except TrtbenchError as error:
            problems.append(f"The roof for {precision} was not measured. {error.message}")
    roofs = dataclasses.replace(roofs, tflops_per_s=rates)
    if roofs != known and not probes.disturbed:
        with contextlib.suppress(TrtbenchError):
            disk.write_text(path, json.dumps(codec.encode(roofs)))
    return roofs, problems
