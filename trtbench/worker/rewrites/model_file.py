"""Reading an ONNX file into the one form that the rewrites expect, and writing it back."""

import functools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common as passes

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.dtypes import Array
from trtbench.models.onnx.graph import read_model

_LARGEST_SINGLE_FILE = 2000 << 20  # of weights. Protobuf's limit for the whole file is 2 GiB
_WRITTEN_NAME = "trtbench.written_name"
PART_OF = "trtbench.part_of"  # the user's node that was written out as this one and others


def load(path: Path) -> ir.Model:
    """The model with its functions inlined, its constants as weights, and every tensor's type.

    Names are unique across all branches and loops. Weights in other files are mapped, not read.
    """
    try:
        model = ir.serde.deserialize_model(read_model(path))
        passes.InlinePass()(model)
        passes.TopologicalSortPass()(model)
    except (DecodeError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is not a valid ONNX model: {error.__cause__ or error}") from None
    model.ir_version = max(model.ir_version, 4)  # the first in which weights need not be inputs
    model.opset_imports.setdefault("", model.opset_imports.get("ai.onnx", 13))  # for the casts
    model.functions.clear()  # those that nothing called
    _map_weights(model, path)
    passes.RemoveInitializersFromInputsPass()(model)
    normalise(model)
    return model


def normalise(model: ir.Model) -> None:
    """Give a model that has no functions the form that `load` does."""
    _name_uniquely(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.LiftSubgraphInitializersToMainGraphPass()(model)
    for name, weights in list(model.graph.initializers.items()):
        if not weights.uses() and not weights.is_graph_output():
            del model.graph.initializers[name]
    _infer_types(model)


def written_name(node: ir.Node) -> str:
    """The name in the user's file, which a node of another branch may have too."""
    return str(node.meta.get(_WRITTEN_NAME, node.name))


def names_of(node: ir.Node) -> list[str]:
    """The names by which a user can mean it, with its own last."""
    return [*filter(None, [node.meta.get(PART_OF)]), written_name(node)]


def is_plugin(node: ir.Node) -> bool:
    return not onnx.defs.has(node.op_type, node.domain)


def save(model: ir.Model, path: Path) -> None:
    """Write the model as one file if it fits, and otherwise with its weights in `PATH.data`."""
    size = sum(weights.const_value.nbytes for weights in _weights(model) if weights.const_value)
    if size <= _LARGEST_SINGLE_FILE:
        disk.write_bytes(path, ir.to_proto(model).SerializeToString())
        return
    data_name = f"{path.name}.data"
    with disk.atomic_write(path) as file, tempfile.TemporaryDirectory(prefix=".trtbench-", dir=path.parent) as folder:
        ir.save(model, Path(folder, path.name), format="protobuf", external_data=data_name)
        file.write(Path(folder, path.name).read_bytes())
        os.replace(Path(folder, data_name), path.with_name(data_name))


def values_in(model: ir.Model) -> Iterator[ir.Value]:
    """Every tensor of every graph, once. The model's own inputs and outputs come first."""
    values = [*model.graph.inputs, *model.graph.outputs]
    for graph in model.graphs():
        values += [*graph.inputs, *graph.initializers.values()]
        for node in graph:
            values += [output for output in node.outputs if output.name]
    return iter(dict.fromkeys(values))


def unused_name(name: str, taken: set[str]) -> str:
    """`name`, with a number if it is taken. The result is then taken too."""
    unused = name
    count = 1
    while unused in taken:
        count += 1
        unused = f"{name}_{count}"
    taken.add(unused)
    return unused


def _weights(model: ir.Model) -> list[ir.Value]:
    weights: list[ir.Value] = []
    for graph in model.graphs():
        weights += graph.initializers.values()
    return weights


def _map_weights(model: ir.Model, path: Path) -> None:
    """Map the tensors that lie in other files into memory.

    The libraries' own readers refuse links, which is all that Hugging Face's cache holds.
    """

    @functools.cache
    def mapped(location: Path) -> Array:
        if location.is_absolute() or ".." in location.parts:
            raise InputError(f"{path} keeps weights in {location}, which is outside its folder.")
        with disk.open_input(path.parent / location) as file:
            is_empty = not os.fstat(file.fileno()).st_size
            return np.zeros(0, np.uint8) if is_empty else np.asarray(np.memmap(file, mode="r"))

    def in_memory(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        data = mapped(Path(tensor.location))[tensor.offset or 0 :][: tensor.nbytes]
        if data.size < tensor.nbytes:
            cut_short = path.parent / tensor.location
            raise InputError(f"{cut_short} is cut short: it lacks the end of '{tensor.name}'.")
        if tensor.dtype.bitwidth < 8:
            return ir.PackedTensor(data, tensor.dtype, shape=tensor.shape, name=tensor.name)
        array = data.view(tensor.dtype.numpy()).reshape(tensor.shape.numpy())
        return ir.Tensor(array, tensor.dtype, name=tensor.name)

    for weights in _weights(model):
        if weights.const_value is not None:
            weights.const_value = in_memory(weights.const_value)
    for node in model.graph.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.TENSOR:
                node.attributes[name] = ir.AttrTensor(name, in_memory(attribute.as_tensor()))


def _name_uniquely(model: ir.Model) -> None:
    """Rename nodes and tensors that share a name, as in the branches of a merged decoder."""
    node_names: set[str] = set()
    for index, node in enumerate(model.graph.all_nodes()):
        node.meta.setdefault(_WRITTEN_NAME, node.name or f"{node.op_type}_{index}")
        node.name = unused_name(written_name(node), node_names)
    values = list(values_in(model))
    value_names = {str(value.name) for value in values}
    seen = set()
    for value in values:
        if value.name in seen:
            value.name = unused_name(str(value.name), value_names)
        seen.add(value.name)


def _infer_types(model: ir.Model) -> None:
    """Give every tensor a type.

    Shapes are hidden meanwhile: a wrong one would stop the inference, and none is to change.
    """
    for node in filter(is_plugin, model.graph.all_nodes()):
        for output in node.outputs:
            if output.name and output.type is None:
                output.dtype = ir.DataType.FLOAT  # a guess, without which nothing later has a type
    shapes = {value: value.shape for value in values_in(model) if not value.is_initializer()}
    for value in shapes:
        value.shape = None
    passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    for value, shape in shapes.items():
        value.shape = shape
