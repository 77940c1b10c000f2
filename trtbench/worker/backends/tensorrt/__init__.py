"""TensorRT in all its flavours, which runs engines and builds them from ONNX models."""

from trtbench.spec.backends import Backend

TITLES = {
    "tensorrt": "TensorRT",
    "rtx": "TensorRT-RTX",
    "lean": "TensorRT lean",
    "dispatch": "TensorRT dispatch",
}
BACKENDS = (
    Backend(
        provider=None,
        module=f"{__name__}.backend",
        titles=TITLES,
        capabilities=frozenset(("gpu", "streams", "engine", "builder")),
        parts=tuple(TITLES),
    ),
)
