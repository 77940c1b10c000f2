"""Putting Q/DQ nodes where a runtime fuses them into its narrow kernels."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from trtbench.files.dtypes import Array
from trtbench.worker.rewrites.casts import Casts
from trtbench.worker.rewrites.dataflow import FLOAT, Dataflow
from trtbench.worker.rewrites.model_file import unused_name, values_in

from .calibration import Calibration
from .products import activated, channel_axis, only_reader, stored
from .scheme import QuantisedWeights, Scheme

Edge = tuple[ir.Node, int]  # a node, and the position of one of its inputs

_LARGEST_BIAS = 2.0**30  # in steps of its scale, which leaves INT32 room for the sum


class Placement:
    """A maker of quantised copies. Its nodes are those of `flow`, on which it was calibrated."""

    def __init__(self, flow: Dataflow, scheme: Scheme, calibration: Calibration) -> None:
        self._flow = flow
        self._scheme = scheme
        self._calibration = calibration
        self._weights: dict[tuple[object, ...], QuantisedWeights] = {}

    def quantised(self, base: ir.Model, products: Collection[ir.Node]) -> ir.Model:
        model = base.clone()
        writer = _Writer(model)
        twins = {node.name: node for node in model.graph.all_nodes()}
        edges = set() if self._scheme.weights_only else self._edges(products)
        for node in self._flow.nodes:
            if (twin := twins.get(node.name)) is None:  # it was written out, and stays wide
                continue
            if node in products and not self._scheme.weights_only:
                writer.sum_in_fp32(twin)
            for position, value in enumerate(twin.inputs):
                ends = self._calibration.range_of(node.inputs[position])
                if (node, position) in edges and ends and value is not None and value.dtype:
                    scale, zero = self._scheme.activation(*ends, value.dtype.numpy())
                    writer.round_input(twin, position, scale, zero)
            if node in products and stored(node, 1) is not None:
                weights = self.weights_of(node, twin)
                writer.give_weights(twin, 1, weights)
                if bias := self._bias_of(node):
                    reader, position, array = bias
                    scales = weights.scales * self._input_scale(node)
                    integers = np.round(array / scales).astype(np.int32)
                    narrow = QuantisedWeights(integers, scales, axis=0)
                    writer.give_weights(twins[reader.name], position, narrow)
        writer.drop_unread()
        return model

    def weights_of(self, product: ir.Node, twin: ir.Node) -> QuantisedWeights:
        """Those that its `twin` reads. They are remembered, since a search makes many copies."""
        tensor, bias = stored(twin, 1), self._bias_of(product)
        assert tensor is not None
        key = (tensor, channel_axis(product), product if bias else None)
        if key not in self._weights:
            least = np.abs(bias[2]) / self._input_scale(product) / _LARGEST_BIAS if bias else None
            array = tensor.numpy()
            if not self._scheme.weights_only:
                array = array.astype(np.float32, copy=False)
            self._weights[key] = self._scheme.weights(array, channel_axis(product), least)
        return self._weights[key]

    def _input_scale(self, product: ir.Node) -> Array:
        ends = self._calibration.range_of(product.inputs[0])
        assert ends
        return self._scheme.activation(*ends, np.dtype(np.float32))[0]

    def _bias_of(self, product: ir.Node) -> tuple[ir.Node, int, Array] | None:
        """Its bias and where that is read, if a kernel needs it in INT32, as the CPU's do."""
        if self._scheme.weights_only or not self._scheme.for_cpu:
            return None
        reader, position = product, 2
        if product.op_type == "MatMul" and (addition := only_reader(product.outputs[0], "Add")):
            reader = addition  # ONNX Runtime may join the two into a Gemm
            position = 1 - list(addition.inputs).index(product.outputs[0])
        bias, weights = stored(reader, position), stored(product, 1)
        if bias is None or weights is None:
            return None
        is_by_channel = bias.shape.numpy() == (weights.shape[channel_axis(product)],)
        is_finite = np.isfinite(bias.numpy()).all()
        return (reader, position, bias.numpy()) if is_by_channel and is_finite else None

    def _edges(self, products: Collection[ir.Node]) -> set[Edge]:
        """The activations that get a Q/DQ pair."""
        edges = {(node, 0) for node in products}
        edges |= {(node, 1) for node in products if stored(node, 1) is None}
        convolutions = {node for node in products if node.op_type == "Conv"}
        if self._scheme.for_cpu:
            return edges | self._integer_results(convolutions)
        return edges | self._skip_inputs(convolutions)

    def _integer_results(self, convolutions: set[ir.Node]) -> set[Edge]:
        """The CPU's integer convolution writes integers, and so may a sum or a pool of those."""
        integers: set[ir.Value | None] = set()
        edges: set[Edge] = set()
        for node in self._flow.nodes:
            follows = node.op_type in ("Add", "MaxPool") and integers.issuperset(node.inputs)
            if (follows or node in convolutions) and not activated(node).is_graph_output():
                integers.add(activated(node))
                edges.update(activated(node).uses())
        return edges

    def _skip_inputs(self, convolutions: set[ir.Node]) -> set[Edge]:
        """TensorRT fuses a residual sum into its convolution if only the other input is narrow."""
        skips = {}
        for node in filter(convolutions.__contains__, self._flow.nodes):
            result = (only_reader(node.outputs[0], "BatchNormalization") or node).outputs[0]
            if addition := only_reader(result, "Add"):
                position = 1 - list(addition.inputs).index(result)
                is_first = addition not in skips  # a shortcut's convolution is exported later
                if is_first and addition.inputs[position] in self._flow.variable:
                    skips[addition] = position
        return set(skips.items())


class _Writer:
    """What adds Q/DQ nodes to one model. It must be given their readers in the model's order."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._taken = {str(value.name) for value in values_in(model)}
        self._taken |= {str(node.name) for node in model.graph.all_nodes()}
        self._rounded: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}
        # By the array's id, and the graph: TensorRT takes no quantised weights from another.
        self._constants: dict[tuple[int, ir.Graph | None], tuple[Array, ir.Value]] = {}
        self._replaced: list[ir.Value] = []
        self._casts = Casts(model)
        self._widened: dict[ir.Value, ir.Value] = {}

    def sum_in_fp32(self, product: ir.Node) -> None:
        """Give it FP32 operands, and so FP32 scales. Its readers get the type that they had.

        With FP16 scales, TensorRT-RTX's products of quantised activations give NaN.
        """
        result = product.outputs[0]
        if result.dtype == FLOAT:
            return
        for position, value in enumerate(product.inputs):
            if value is not None and not (position == 1 and stored(product, 1) is not None):
                if value not in self._widened:  # TensorRT-RTX refuses a cast in each branch
                    self._widened[value] = self._casts.at_source(value, FLOAT)
                product.replace_input_with(position, self._widened[value])
        self._casts.after(product, FLOAT)

    def round_input(self, reader: ir.Node, position: int, scale: Array, zero: Array) -> None:
        value = reader.inputs[position]
        assert value is not None
        key = (value, reader.graph)
        if key not in self._rounded:
            operands = [self._constant(reader, value, "scale", scale), self._constant(reader, value, "zero", zero)]
            narrow = self._add(reader, "QuantizeLinear", value, [value, *operands], operands[1])
            inputs = [narrow, *operands]
            self._rounded[key] = self._add(reader, "DequantizeLinear", value, inputs, value)
        reader.replace_input_with(position, self._rounded[key])

    def give_weights(self, reader: ir.Node, position: int, weights: QuantisedWeights) -> None:
        wide = reader.inputs[position]
        assert wide is not None
        inputs = [
            self._constant(reader, wide, "quantised", weights.values),
            self._constant(reader, wide, "scale", weights.scales),
        ]
        attributes = {"axis": weights.axis}
        if weights.block:
            attributes["block_size"] = weights.block
        else:
            zeros = np.zeros(weights.scales.shape, weights.values.dtype)
            inputs.append(self._constant(reader, wide, "zero", zeros))
        restored = self._add(reader, "DequantizeLinear", wide, inputs, inputs[1], attributes)
        reader.replace_input_with(position, restored)
        self._replaced.append(wide)

    def drop_unread(self) -> None:
        """Remove the wide weights that nothing reads now, and any Identity that passed them on."""
        while self._replaced:
            value = self._replaced.pop()
            if value.uses() or value.is_graph_output():
                continue
            if (maker := value.producer()) and maker.graph is not None:
                self._replaced += filter(None, maker.inputs)
                maker.graph.remove(maker, safe=True)
            else:
                self._model.graph.initializers.pop(str(value.name), None)

    def _constant(self, reader: ir.Node, owner: ir.Value, role: str, array: Array) -> ir.Value:
        key = id(array), reader.graph
        if key not in self._constants:
            name = unused_name(f"{owner.name}:{role}", self._taken)
            tensor = ir.Tensor(array, name=name)
            value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
            self._model.graph.register_initializer(value)
            self._constants[key] = array, value
        return self._constants[key][1]

    def _add(
        self,
        reader: ir.Node,
        op_type: str,
        owner: ir.Value,
        inputs: list[ir.Value],
        typed_like: ir.Value,
        attributes: dict[str, int] | None = None,
    ) -> ir.Value:
        assert reader.graph is not None
        name = unused_name(f"{owner.name}:{op_type}", self._taken)
        output = ir.Value(name=name, type=typed_like.type)
        reader.graph.insert_before(reader, ir.node(op_type, inputs, attributes, outputs=[output], name=name))
        return output
