"""What the names of a layer and of its ONNX nodes say: its operations, its kind and its module."""

import functools
import re

from trtbench.models.engine.layer_info import named_layer, plain_name
from trtbench.spec.result import Layer

# What TensorRT adds to a name shifts whenever a layer comes or goes before it.
_SERIAL = re.compile(r"_myl\d+_\d+|_0x[0-9a-f]{8,}")
_SEPARATOR = re.compile(r" \+ | \|\| |PWN\(|, |\)+(?=,|$| \+ | \|\| )")
# A name that is only an exporter's count, as Conv_12, /Add_3, node_conv2d_1 and Conv__435 are.
_COUNTED = re.compile(r"/?(?:node_)?[A-Za-z][A-Za-z0-9]*_+(\d+)|\(Unnamed Layer\* (\d+)\).*")
# Layers that TensorRT adds beside a node, and names after it.
HELPER = re.compile(r"(?:copied_)?(?:reshape|(?:un)?squeeze|transpose)_(?:before|after)_")
_UNNAMED = re.compile(r"\(Unnamed Layer\* \d+\) \[(\w+)\]|\{(ForeignNode)")
_NOT_WORK = re.compile(r"quant(?:ize)?linear|^(?:weight$|bias$|constant|readvariableop)")
# Each kind, by its operations in ONNX and its types in TensorRT. The first that fits wins.
MAIN_KINDS = {
    "deconvolution": re.compile(r"deconv|convtranspose"),
    "convolution": re.compile(r"conv(?!ert)|correlation"),
    "matrix product": re.compile(r"gemm|matmul|matrixmultiply|fullyconnected|^linear|^addmm"),
    "pooling": re.compile(r"pool"),
}
_REFORMAT_OF = re.compile(r"Reformatting CopyNode for \w+ Tensor \d+ to (.*)")
_LONGEST_PATH = 500


def steady_name(name: str) -> str:
    """A layer's name without what TensorRT adds, which changes from build to build."""
    return _SERIAL.sub("", plain_name(name))


def nodes(layer: Layer) -> list[str]:
    return layer.node_paths or named_nodes(layer)


def named_nodes(layer: Layer) -> list[str]:
    """A layer's ONNX nodes. Without layer details, only its name lists them: `conv + relu`."""
    is_made_up = layer.reformat or named_layer(layer.name).reformat or _SERIAL.search(layer.name)
    if layer.onnx_nodes or is_made_up:
        return layer.onnx_nodes
    parts = _SEPARATOR.split(plain_name(layer.name))
    return [part for part in parts if part and not HELPER.match(part)]


def count_in(node: str) -> int | None:
    """The number of a node whose name is only a count, which another export may give to another."""
    match = _COUNTED.fullmatch(node)
    return int((match[1] or match[2])[:18]) if match else None


@functools.lru_cache(1 << 16)
def operation(node: str) -> str:
    """`conv` for /stem/Conv_1 and for node_Conv_1. A weight or a quantisation has none."""
    if re.search(r"/[^/]*__\d+$", node):  # tf2onnx names its transposes after their neighbours
        return "inserted"
    unnamed = _UNNAMED.match(node)
    last = (unnamed[1] or unnamed[2]) if unnamed else re.split(r"[/.]", node)[-1]
    last = last.lower().removeprefix("node_")
    return "" if _NOT_WORK.search(last) else last.rstrip("0123456789_")


def operations(layer: Layer) -> list[str]:
    return sorted(filter(None, map(operation, nodes(layer))))


@functools.lru_cache(1 << 12)
def main_kind(word: str) -> str | None:
    return next((kind for kind, pattern in MAIN_KINDS.items() if pattern.search(word)), None)


def main_node(layer: Layer) -> str | None:
    """The node that does most of a layer's work, as far as names tell."""
    candidates = [node for node in nodes(layer) if operation(node)] or nodes(layer)
    for node in candidates:
        if main_kind(operation(node)):
            return node
    return candidates[0] if candidates else None


def kinds(layer: Layer) -> tuple[str | None, str | None]:
    """A layer's kind by its nodes, and by its type. A product, say, may run as a convolution."""
    if layer.reformat:
        return "reformat", "reformat"
    by_type = main_kind((layer.type or "").lower())
    if (node := main_node(layer)) is None:
        by_name = "reshape" if HELPER.match(layer.name) else steady_name(layer.name)
        return by_name, by_type
    word = operation(node) or "quantisation"
    if not main_kind(word) and operation(node) and not all(map(operation, nodes(layer))):
        return main_kind(node.lower()) or word, by_type  # it has weights, so its scope may tell
    return main_kind(word) or word, by_type


def module_path(layer: Layer) -> list[str]:
    """Where in the model it lies: `/a`, `/b` for /a/b/Conv. Joined, these begin a node's name."""
    beside = _REFORMAT_OF.match(plain_name(layer.name))
    named = Layer(name=beside[1]) if beside and not layer.onnx_nodes else layer
    # Merged products, as of a query, a key and a value, lie in the module that holds them all.
    merged = [node for node in nodes(named) if main_kind(operation(node))]
    resolve_paths = merged or [main_node(named) or HELPER.sub("", steady_name(named.name))]
    shared = []
    for parts in zip(*map(_scopes, resolve_paths), strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return shared or _scopes(resolve_paths[0])


def _scopes(node: str) -> list[str]:
    if _UNNAMED.match(node) or " " in node.partition("/")[0]:
        return []
    return re.findall(r"/?[^/]+" if "/" in node else r"\.?[^.]+", node[:_LONGEST_PATH])[:-1]


def modules(node: str) -> list[str]:
    """Those that hold a node, outermost first: /a and /a/b for /a/b/Conv."""
    path = "" if _UNNAMED.match(node) else node[:_LONGEST_PATH]
    return [path[: slash.start()] for slash in re.finditer(r"(?<=.)/", path)]
