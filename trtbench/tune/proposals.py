"""What is worth trying, by the model's nodes, the machine, and the start's layers and advice."""

from collections.abc import Iterator
from pathlib import Path

from trtbench.layers.kinds import MAY_MULTIPLY
from trtbench.spec.build_settings import BuildSettings
from trtbench.spec.result import Environment, Layer, Run
from trtbench.spec.settings import RunSettings
from trtbench.spec.tune_settings import TuneSettings

from .entry import Change

_WORTH = 0.15  # of the layers' time, that a type must reach
_FLOPS_A_BYTE = 50  # with fewer, a product waits for its weights on any device
_FIRST_WITH_FP8 = (8, 9)
_ON_A_GPU = ("options", "bf16", "graph")

Proposal = tuple[Change, str | None]  # with why it is not worth a build, if so


class Proposals:
    """The changes that one search may try."""

    def __init__(
        self, model: Path, limits: TuneSettings, machine: Environment, has_samples: bool, settings: RunSettings
    ) -> None:
        self._model = model
        self._kinds = limits.kinds
        self._machine = machine
        self._has_samples = has_samples
        # A build's check knows no --atol or --rtol, and would refuse what those allow.
        self._unchecked: dict[str, bool] = {}
        if settings.tolerance.is_given and not settings.accuracy:
            self._unchecked = {"check": False, "strongly_typed": machine.runtime == "tensorrt"}

    def exact(self, start: BuildSettings) -> Iterator[Change]:
        """Those that keep the mathematics. An option that the user has set is left alone."""
        from trtbench.models.onnx.rewritable import matching_rewrites  # late, since it needs onnx

        if "rewrites" in self._kinds:
            for name, nodes in matching_rewrites(self._model).items():
                if name not in start.rewrites:
                    yield Change(name, {"rewrites": (name,)}, frozenset(nodes))
        if "options" in self._kinds and self._machine.gpu:
            if start.opt_level is None:
                yield Change("opt-level 5", {"opt_level": 5})
            if start.max_aux_streams is None:
                yield Change("no aux streams", {"max_aux_streams": 0})

    def types(self, start: BuildSettings, run: Run | None) -> Iterator[Proposal]:
        """`run` is the start's, with its layers if they could be timed."""
        layers = [layer for layer in run.layers if layer.ms] if run else []
        products = [layer for layer in layers if layer.kind in MAY_MULTIPLY]
        light = [layer for layer in products if not _is_dense(layer)]
        no_gain = _too_little(products, layers, "products")
        for_activations = no_gain if self._has_samples else "it needs real samples, from --input"
        for_weights = no_gain or _too_little(light, layers, "products that wait for their weights")
        for kind, weights_only in (("int8", False), ("fp8", False), ("int4", True), ("int8", True)):
            if kind in self._kinds and (kind != "fp8" or self._has_fp8):
                values = {"precision": (*start.precision, kind), "weights_only": weights_only}
                name = f"{kind} weights" if weights_only else kind
                yield (Change(name, values | self._unchecked), for_weights if weights_only else for_activations)
        if "bf16" in self._kinds and self._machine.gpu:
            is_wide = run and any(advice.code == "fp32-layers" for advice in run.advice)
            why_not = "little runs in FP32" if start.allows("fp16") and not is_wide else None
            yield Change("bf16", {"precision": ("bf16",), **self._unchecked}), why_not
        if self._kinds != TuneSettings().kinds:  # the user named them
            able = {"fp8": self._has_fp8} | dict.fromkeys(_ON_A_GPU, bool(self._machine.gpu))
            for lacking in (kind for kind in self._kinds if not able.get(kind, True)):
                yield Change(lacking, {}), "this device lacks it"

    @property
    def _has_fp8(self) -> bool:
        capability = self._machine.compute_capability or "0"
        return tuple(map(int, capability.split("."))) >= _FIRST_WITH_FP8


def _is_dense(layer: Layer) -> bool:
    return bool(layer.flops and layer.bytes and layer.flops > _FLOPS_A_BYTE * layer.bytes)


def _too_little(some: list[Layer], layers: list[Layer], noun: str) -> str | None:
    if not layers:
        return None
    share = sum(layer.ms or 0 for layer in some) / sum(layer.ms or 0 for layer in layers)
    return f"{noun} take {share:.0%} of the time" if share < _WORTH else None
