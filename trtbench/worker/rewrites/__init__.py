"""Changes that are made to an ONNX model before it is built. None of them needs TensorRT."""

from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    import onnx_ir as ir

Options = TypeVar("Options", contravariant=True)
ChangedNodes = list[str]


class Rewrite(Protocol[Options]):
    """A change that is made in place. It gives the names of the nodes that it changed or added.

    The model comes from `model_file.load`, so it has no functions, and its names are unique.
    """

    def __call__(self, model: "ir.Model", options: Options) -> ChangedNodes: ...
