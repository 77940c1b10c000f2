"""Putting casts into a model, under names that it does not have yet."""

import onnx_ir as ir

from .model_file import unused_name, values_in


class Casts:
    """The casts that one rewrite adds to a model. `added` has their names."""

    def __init__(self, model: ir.Model) -> None:
        self.added: list[str] = []
        self._taken = {str(value.name) for value in values_in(model)}
        self._taken |= {str(node.name) for node in model.graph.all_nodes()}

    def name_for(self, value: ir.Value, role: str) -> str:
        """An unused name for something that is derived from `value`."""
        return unused_name(f"{value.name}:{role}", self._taken)

    def before(self, reader: ir.Node, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        """`value` as `dtype`, for the `reader` and any later node of its graph."""
        assert reader.graph is not None
        cast = self._node(value, dtype)
        reader.graph.insert_before(reader, cast)
        return cast.outputs[0]

    def at_source(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        """`value` as `dtype`, for every node that can read it."""
        assert value.graph is not None
        cast = self._node(value, dtype)
        if maker := value.producer():
            value.graph.insert_after(maker, cast)
        else:
            value.graph.insert_before(value.graph[0], cast)
        return cast.outputs[0]

    def for_readers(self, value: ir.Value, dtype: ir.DataType) -> None:
        """Have all its readers get `dtype`."""
        if uses := value.uses():
            cast = self.at_source(value, dtype)
            for reader, position in uses:
                reader.replace_input_with(position, cast)

    def after(self, node: ir.Node, dtype: ir.DataType) -> None:
        """Have the node write `dtype`, and cast that to the type that its readers have had."""
        inner = node.outputs[0]
        assert node.graph is not None and inner.dtype
        cast = self._node(inner, inner.dtype)
        outer = cast.outputs[0]
        inner.replace_all_uses_with(outer, replace_graph_outputs=True)
        cast.replace_input_with(0, inner)
        node.graph.insert_after(node, cast)
        inner.name, outer.name, outer.shape = outer.name, inner.name, inner.shape
        inner.type = ir.TensorType(dtype)

    def retype_output(self, graph: ir.Graph, index: int, dtype: ir.DataType) -> None:
        """Cast an output of the graph to `dtype`. It keeps its name and its shape."""
        inner = graph.outputs[index]
        cast = self._node(inner, dtype)
        graph.append(cast)
        outer = cast.outputs[0]
        outer.shape = inner.shape
        for position, output in enumerate(list(graph.outputs)):
            if output is inner:
                graph.outputs[position] = outer
        name = inner.name
        inner.name = self.name_for(inner, "inner")
        outer.name = name

    def _node(self, value: ir.Value, dtype: ir.DataType) -> ir.Node:
        name = self.name_for(value, dtype.name.lower())
        self.added.append(name)
        output = ir.Value(name=name, type=ir.TensorType(dtype))
        return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[output], name=name)
