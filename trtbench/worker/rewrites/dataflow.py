"""Where a model's tensors come from and go to, through its branches and loops."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

FLOAT = ir.DataType.FLOAT

# These only pick and arrange values, and compute none.
MOVES = {
    *("Cast", "CastLike", "Compress", "Concat", "DepthToSpace", "Dropout", "Expand", "Flatten"),
    *("Gather", "GatherElements", "GatherND", "Identity", "Pad", "Reshape", "ReverseSequence"),
    *("ScatterElements", "ScatterND", "Slice", "SpaceToDepth", "Split", "Squeeze", "TensorScatter"),
    *("Tile", "Transpose", "Trilu", "Unsqueeze", "Where"),
    *("ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceInsert", "SplitToSequence"),
}
# These hold a model's weights and take most of its time.
PRODUCTS = {
    *("Attention", "Conv", "ConvTranspose", "DeformConv", "Einsum", "Gemm", "MatMul"),
    *("GRU", "LSTM", "RNN", "DFT", "STFT"),
}
# Clip and Max are left out, since they also put a floor under a spectrum or a bound on a state.
ACTIVATIONS = {
    *("Celu", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu"),
    *("Relu", "Selu", "Sigmoid", "Sin", "Softmax", "Softplus", "Softsign", "Swish", "Tanh"),
    *("Attention", "GRU", "LSTM", "RNN"),
}
_MOST_FIXED = 3  # products in a row with no activation: a pre-emphasis, a transform and a filter
NORMALISATIONS = {
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization"),
    *("LpNormalization", "MeanVarianceNormalization", "RMSNormalization"),
}
RANDOM = {*("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"), "RandomUniformLike"}
_STEPPED = {"Ceil", "Floor", "Hardmax", "Mod", "Round", "Sign"}
# For these, the inputs from this one on give only a shape or a type.
_UNREAD_FROM = {"CastLike": 1, "EyeLike": 0, "Shape": 0, "Size": 0}
_UNREAD_FROM |= {"RandomNormalLike": 0, "RandomUniformLike": 0}


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    attributes = node.attributes.values()
    return [attr.as_graph() for attr in attributes if attr.type == ir.AttributeType.GRAPH]


def within(node: ir.Node) -> list[ir.Node]:
    """The node, and those of its branches or its body."""
    nodes = [node]
    for body in subgraphs(node):
        nodes += body.all_nodes()
    return nodes


def scanned_inputs(scan: ir.Node) -> list[tuple[int, ir.Value]]:
    """The inputs of a Scan's body that are items of a sequence, each with its position."""
    inputs = list(enumerate(subgraphs(scan)[0].inputs))
    return inputs[len(inputs) - scan.attributes["num_scan_inputs"].as_int() :]


def is_float(value: ir.Value) -> bool:
    """Whether it is a float of any width, since the user may have asked for FP16 inputs."""
    return value.dtype in (FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.DOUBLE)


def is_wide_integer(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_integer() and value.dtype.bitwidth > 8


def operands(node: ir.Node) -> list[ir.Value]:
    """The floats whose values the node computes with."""
    if subgraphs(node):
        return []
    read = node.inputs[: _UNREAD_FROM.get(node.op_type)]
    return [value for value in read if value is not None and is_float(value)]


def results(nodes: Iterable[ir.Node]) -> list[ir.Value]:
    """The floats that these nodes write."""
    floats: list[ir.Value] = []
    for node in nodes:
        floats += filter(is_float, node.outputs)
    return floats


def producers(values: Iterable[ir.Value]) -> set[ir.Node]:
    """The nodes that write these values. An input or a weight has none."""
    nodes = (value.producer() for value in values)
    return {node for node in nodes if node is not None}


class Dataflow:
    """The ways that values take through a model.

    A branch's output has another name outside of it, and a loop's state has several. Those are
    aliases, which every walk passes through.
    """

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.nodes = list(model.graph.all_nodes())
        self.carried: list[tuple[ir.Value, ir.Value]] = []  # a loop's state, as read and as written
        self._becomes: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
        self._comes_from: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
        for node in self.nodes:
            for body in subgraphs(node):
                self._add_aliases(node, body)

    def _add_aliases(self, node: ir.Node, body: ir.Graph) -> None:
        given = list(node.inputs)
        inputs = list(body.inputs)
        outputs = list(body.outputs)
        states = 0
        if node.op_type == "Loop":  # whose count and condition come first
            given = given[2:]
            inputs = inputs[2:]
            outputs = outputs[1:]
            states = len(inputs)
        elif node.op_type == "Scan":
            states = len(inputs) - len(scanned_inputs(node))
        carried = list(zip(inputs[:states], outputs, strict=False))
        self.carried += carried
        pairs = [*zip(given, inputs, strict=False), *zip(outputs, node.outputs, strict=False)]
        pairs += [(written, read) for read, written in carried]
        pairs += zip(given[:states], node.outputs, strict=False)  # if it loops no times
        for source, alias in pairs:
            if source is not None:
                self._becomes[source].append(alias)
                self._comes_from[alias].append(source)

    def of_kind(self, *op_types: str) -> list[ir.Node]:
        return [node for node in self.nodes if node.op_type in op_types]

    def readers(self, value: ir.Value) -> list[ir.Node]:
        """The nodes that compute with a float, under any of its names."""
        readers = []
        for alias in _closure([value], lambda source: self._becomes.get(source, ())):
            readers += [node for node in alias.consumers() if alias in operands(node)]
        return readers

    def downstream(
        self, starts: Iterable[ir.Value], passes: Callable[[ir.Node], bool] = lambda node: True
    ) -> set[ir.Value]:
        """The `starts`, and the floats that are computed from them by nodes that it `passes`."""

        def following(value: ir.Value) -> list[ir.Value]:
            readers = [node for node in value.consumers() if value in operands(node) and passes(node)]
            return [*self._becomes.get(value, ()), *results(readers)]

        return _closure(starts, following)

    def upstream(
        self, ends: Iterable[ir.Value], passes: Callable[[ir.Node], bool] = lambda node: True
    ) -> set[ir.Value]:
        """The `ends`, and the floats that they are computed from by nodes that it `passes`."""

        def preceding(value: ir.Value) -> list[ir.Value]:
            node = value.producer()
            read = operands(node) if node is not None and passes(node) else []
            return [*self._comes_from.get(value, ()), *read]

        return _closure(ends, preceding)

    def affected_by(self, starts: Iterable[ir.Value]) -> set[ir.Value]:
        """The tensors of any type that depend on these in any way, such as by a condition."""

        def following(value: ir.Value) -> list[ir.Value]:
            affected = list(self._becomes.get(value, ()))
            for node in value.consumers():
                affected += node.outputs
            return affected

        return _closure(starts, following)

    def origins_of(self, target: ir.Value) -> set[ir.Value]:
        """The tensors of any type whose values are moved, unchanged, into this one."""

        def preceding(value: ir.Value) -> list[ir.Value]:
            moved = list(self._comes_from.get(value, ()))
            node = value.producer()
            if node is not None and node.op_type in MOVES:
                moved += filter(None, _moved_inputs(node))
            return moved

        return _closure([target], preceding)

    @functools.cached_property
    def given_integers(self) -> set[ir.Value]:
        """The inputs of integers over 8 bits, and the integers computed from their values."""

        def following(value: ir.Value) -> list[ir.Value]:
            computed = list(self._becomes.get(value, ()))
            for node in value.consumers():
                if node.op_type not in ("OneHot", "Shape", "Size"):
                    computed += filter(is_wide_integer, node.outputs)
            return computed

        return _closure(filter(is_wide_integer, self.model.graph.inputs), following)

    @functools.cached_property
    def variable(self) -> set[ir.Value]:
        """All but the weights, and what is computed from weights alone."""
        starts = results(self.of_kind(*RANDOM))
        for graph in self.model.graphs():
            starts.extend(graph.inputs)
        return self.affected_by(starts)

    @functools.cached_property
    def after_product(self) -> set[ir.Value]:
        """The floats that carry a product's rounding error, in any engine."""
        return self.downstream(self.variable.intersection(results(self.of_kind(*PRODUCTS))))

    @functools.cached_property
    def choices(self) -> list[ir.Node]:
        """The nodes whose results jump with their scores, such as a TopK or a comparison."""
        choices = []
        for node in self.nodes:
            gives_floats = all(is_float(output) for output in node.outputs if output.name)
            has_scores = not self.variable.isdisjoint(operands(node))
            if has_scores and (node.op_type in _STEPPED or not gives_floats):
                choices.append(node)
        return choices

    def is_learned(self, node: ir.Node) -> bool:
        """Whether it is a product that reads only weights and a network's hidden layers.

        Other products may be fixed arithmetic, such as a Fourier transform or a mel filter.
        """
        return node in self._learned

    @functools.cached_property
    def _learned(self) -> set[ir.Node]:
        products = self.of_kind(*PRODUCTS)
        deep = self.after_product  # in the end, what follows `_MOST_FIXED` products
        for _ in range(_MOST_FIXED - 1):
            next_products = [node for node in products if not deep.isdisjoint(operands(node))]
            deep = self.downstream(results(next_products))
        activated = self.after_product.intersection(results(self.of_kind(*ACTIVATIONS)))
        hidden = deep | self.downstream(activated)
        learned = set()
        for node in products:
            data = [value for value in operands(node) if value in self.variable]
            if data and hidden.issuperset(data) and not self._has_fixed_weights(node):
                learned.add(node)
        return learned

    def _has_fixed_weights(self, product: ir.Node) -> bool:
        """Whether its weights look unlearned.

        A filter or an average has no negative weight, and a grid of points is the first operand.
        """
        first, second = (*product.inputs, None)[:2]
        if product.op_type == "MatMul" and first not in self.variable:
            return True
        weights = second.const_value if second is not None else None
        return weights is not None and bool(weights.numpy().min(initial=0) >= 0)


def _moved_inputs(node: ir.Node) -> Sequence[ir.Value | None]:
    if node.op_type == "Concat":
        return node.inputs
    if node.op_type == "Where":
        return node.inputs[1:]
    return node.inputs[:1]


def _closure(starts: Iterable[ir.Value], neighbours: Callable[[ir.Value], Iterable[ir.Value]]) -> set[ir.Value]:
    """The `starts`, and all that is reached from them through `neighbours`."""
    reached = set(starts)
    waiting = list(reached)
    while waiting:
        for value in neighbours(waiting.pop()):
            if value not in reached:
                reached.add(value)
                waiting.append(value)
    return reached
