"""What an engine's layers are, from the inspector's JSON, which trtexec exports unchanged."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from trtbench.errors import InputError
from trtbench.spec.result import Layer, LayerTensor

# TensorRT writes a type alone ("Half") or within a phrase ("Row major linear FP16 format").
_TYPES = {"float": "fp32", "float32": "fp32", "half": "fp16", "float16": "fp16"}
_TYPES |= {"bfloat16": "bf16", "double": "fp64", "boolean": "bool"}
_TYPE = re.compile(
    r"\b(?:fp(?:64|32|16|8|4)|bf16|b?float\d*|half|double|u?int\d+|bool(?:ean)?|e8m0)"
    r"(?=\b|_?e\dm\d)"
)
# Indices, sizes and masks control a layer's work and say little about its arithmetic.
_CONTROL_TYPES = ("int32", "int64", "bool")

_ONNX_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\s*\[ONNX Layer: |\s*$)")
_PROFILE_SUFFIX = re.compile(r" ?\[profile \d+\]")
_REFORMAT_NAME = re.compile(r"^Reformatting CopyNode| (?:input|output) reformatter \d+")
# The compiler names a kernel after its operations, which some releases cut to three letters.
_COMPILED = re.compile(r"__myl_((?:[A-Z][a-z0-9]*)+)")
_MOVES = ("Mov", "Tra", "Res", "Cas")  # move, transpose, reshape and cast


def read_layers(document: Any) -> list[Layer]:
    """The layers in their order, untimed. Without detailed verbosity only names are known."""
    entries = document.get("Layers") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise InputError("The layer information has no list of Layers.")
    return [_layer(entry, number) for number, entry in enumerate(entries, 1)]


def named_layer(name: str, ms: float | None = None) -> Layer:
    """A layer known by its name alone, which is enough to tell most reformats."""
    steps = compiled_steps(name)
    moves = steps and all(step.startswith(_MOVES) and not is_resize(step) for step in steps)
    return Layer(name=name, ms=ms, reformat=bool(moves or _REFORMAT_NAME.search(name)))


def compiled_steps(name: str) -> list[str]:
    """The operations in a compiled kernel's name: `Fc` and `Add` for __myl_FcAdd_myl0_4."""
    match = _COMPILED.search(name)
    return re.findall(r"[A-Z][a-z0-9]*", match[1]) if match else []


def is_resize(step: str) -> bool:
    return step.startswith("Res") and step not in ("Res", "Resh", "Reshape")


def plain_name(name: str) -> str:
    """A layer's name without the mark that optimization profiles after the first add to it."""
    return _PROFILE_SUFFIX.sub("", name)


def describe(timed: list[Layer], described: list[Layer]) -> list[Layer]:
    """`timed`, with what `described` knows of the layers of the same names.

    Layers that share a name pair off in order. Kernels that were seen to run are kept.
    """
    exact: defaultdict[str, list[Layer]] = defaultdict(list)
    plain: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in described:
        exact[layer.name].append(layer)
        plain[plain_name(layer.name)].append(layer)
    seen: Counter[str] = Counter()
    joined = []
    for layer in timed:
        matches = exact.get(layer.name) or plain.get(plain_name(layer.name)) or [layer]
        joined.append(_with_details(layer, matches[seen[layer.name] % len(matches)]))
        seen[layer.name] += 1
    return joined


def _with_details(layer: Layer, details: Layer) -> Layer:
    return replace(
        layer,
        type=details.type or layer.type,
        precision=details.precision or layer.precision,
        reformat=details.reformat or (layer.reformat and details.type is None),
        onnx_nodes=details.onnx_nodes or layer.onnx_nodes,
        kernels=layer.kernels or details.kernels,
        inputs=details.inputs,
        constants=details.constants,
        outputs=details.outputs,
    )


def _layer(entry: Any, number: int) -> Layer:
    if isinstance(entry, str):
        return named_layer(entry)
    if not isinstance(entry, dict) or not isinstance(entry.get("Name"), str):
        raise InputError(f"Layer {number} of the layer information has no name.")
    kind = _text(entry, "LayerType")
    tactic = _text(entry, "TacticName")
    # A reformat that turned out to need no copy keeps its name and becomes a NoOp.
    copies = kind != "NoOp" and named_layer(entry["Name"]).reformat
    return Layer(
        name=entry["Name"],
        type=kind or None,
        precision=_precision(entry),
        reformat=copies or kind.lower() == "reformat",
        onnx_nodes=list(dict.fromkeys(_ONNX_NODE.findall(_text(entry, "Metadata")))),
        kernels=[tactic] if tactic else [],
        inputs=_tensors(entry.get("Inputs")),
        constants=_tensors(entry.get("Constants")) or _weights(entry),
        outputs=_tensors(entry.get("Outputs")),
    )


def _objects(value: Any) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def _tensors(entries: Any) -> list[LayerTensor]:
    tensors = []
    for entry in _objects(entries):
        shape = entry.get("Dimensions")
        if not isinstance(shape, list):
            continue
        if all(type(size) is int and abs(size) < 1 << 63 for size in shape):
            name = _text(entry, "Name") or None
            tensors.append(LayerTensor(shape=shape, dtype=_tensor_type(entry), name=name))
    return tensors


def _weights(entry: dict[str, Any]) -> list[LayerTensor]:
    """A convolution's weights, which classic TensorRT gives as a count beside its kernel."""
    weights = entry.get("Weights")
    kernel = entry.get("Kernel")
    if not isinstance(weights, dict) or not isinstance(kernel, list):
        return []
    sizes: list[Any] = [weights.get("Count"), entry.get("OutMaps"), *kernel]
    if not all(type(size) is int and 0 < size < 1 << 63 for size in sizes):
        return []
    count, maps = sizes[:2]
    shape = [maps, count // (maps * math.prod(kernel)), *kernel]
    dtype = _tensor_type({"Datatype": weights.get("Type")})
    return [LayerTensor(shape=shape, dtype=dtype)] if math.prod(shape) == count else []


def _text(entry: dict[str, Any], key: str) -> str:
    value = entry.get(key)
    return value if isinstance(value, str) else ""


def _precision(entry: dict[str, Any]) -> str | None:
    """The type of the first tensor that holds data. Inputs lead: an INT8 layer may write FP32."""
    first = None
    for tensor in _objects(entry.get("Inputs")) + _objects(entry.get("Outputs")):
        dtype = _tensor_type(tensor)
        if dtype and dtype not in _CONTROL_TYPES:
            return dtype
        first = first or dtype
    return first


def _tensor_type(tensor: dict[str, Any]) -> str | None:
    keys = ("Datatype", "DataType", "Format/Datatype", "Format")
    match = _TYPE.search(" ".join(_text(tensor, key) for key in keys).lower())
    return _TYPES.get(match[0], match[0]) if match else None
