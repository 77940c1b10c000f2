"""The module that the user's function makes, behind flat and named inputs and outputs."""

import contextlib
import dataclasses
import inspect
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from trtbench.errors import GpuMemoryError, InputError, MachineError, TrtbenchError
from trtbench.files.dtypes import Array, Arrays
from trtbench.files.user_code import blaming, file_of, load_function, user_traceback
from trtbench.models.engine.wrappers.lookalikes import THREE_LINES
from trtbench.worker.runtime.layout import dtype_of


def named_tensors(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """The tensors in nested containers, by their keys and places. All else is passed over."""
    if isinstance(value, torch.Tensor):
        yield name or "output", value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_tensors(item, f"{name}_{key}" if name else str(key))
    elif hasattr(value, "_asdict"):
        yield from named_tensors(value._asdict(), name)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from named_tensors(item, f"{name or 'output'}_{index}")
    elif dataclasses.is_dataclass(value):
        yield from named_tensors(vars(value), name)


def as_array(tensor: Any) -> Array:
    """NumPy has no BF16, so that is passed in and out as FP32."""
    tensor = tensor.detach().cpu()
    array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    return array


def as_tensor(array: Array, device: Any = "cpu") -> Any:
    return torch.from_numpy(np.array(array, order="C")).to(device)


class UserModule(torch.nn.Module):  # type: ignore[misc]
    """What `FILE.py:FUNCTION` gives, in eval mode. It takes and gives lists of tensors."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.module, examples = _made(name)
        with contextlib.suppress(NotImplementedError):  # torch.export's modules have one mode
            self.eval()
        self._by_keyword = isinstance(examples, dict)
        self._leaves, self._structure = pytree.tree_flatten(examples)
        self._places = [at for at, leaf in enumerate(self._leaves) if torch.is_tensor(leaf)]
        self._types = [self._leaves[place].dtype for place in self._places]
        self._changes_inputs = False
        self.examples: Arrays = {}  # by the input's name
        for input_name, tensor in named_tensors(_by_parameter(self.module, examples), ""):
            self.examples[input_name] = self._supported(input_name, tensor)
        if not self.examples or len(self.examples) != len(self._places):
            raise InputError(
                f"The examples of {name} must be tensors, in plain tuples, lists or dictionaries.", THREE_LINES
            )

    def move(self, device: Any, half: Any = None) -> None:
        """With a 16-bit type, its weights and its float inputs are cast to that."""
        try:
            self.module.to(device=device, dtype=half)
        except Exception as error:
            raise self.failure(f"Moving {self.name} to {device}", error) from None
        if half:
            self._types = [half if dtype.is_floating_point else dtype for dtype in self._types]

    def _result(self, tensors: Sequence[Any]) -> Any:
        leaves = list(self._leaves)
        for place, dtype, tensor in zip(self._places, self._types, tensors, strict=True):
            is_copied = self._changes_inputs or tensor.dtype != dtype
            leaves[place] = tensor.to(dtype, copy=True) if is_copied else tensor
        arguments = pytree.tree_unflatten(leaves, self._structure)
        return self.module(**arguments) if self._by_keyword else self.module(*arguments)

    def forward(self, tensors: Sequence[Any]) -> list[Any]:
        return [tensor for _, tensor in named_tensors(self._result(tensors), "")]

    def try_on(self, arrays: Mapping[str, Array], device: Any = "cpu") -> Arrays:
        """Its outputs by name. This also finds whether it writes into its inputs."""
        try:
            tensors = [as_tensor(arrays[name], device) for name in self.examples]
            with torch.no_grad():  # what it caches in inference mode could not be exported
                result = self._result(tensors)
            outputs = list(named_tensors(result, ""))
            for name, tensor in zip(self.examples, tensors, strict=True):
                differs = as_array(tensor).tobytes() != arrays[name].tobytes()
                self._changes_inputs |= differs or tensor._version > 0  # which counts writes
        except Exception as error:
            raise self.failure(f"Running {self.name}", error) from None
        if not outputs:
            raise InputError(f"{self.name} gives no tensor, but a {type(result).__name__}.")
        named: Arrays = {}
        for name, tensor in outputs:
            while name in self.examples or name in named:
                name += "_out"
            named[name] = self._supported(name, tensor)
        return named

    def _supported(self, name: str, tensor: Any) -> Array:
        try:
            array = as_array(tensor).copy()
            if dtype_of(array):
                return array
        except (TypeError, RuntimeError):
            pass
        raise InputError(f"'{name}' of {self.name} is no dense tensor of a supported type.")

    def failure(self, doing: str, error: BaseException) -> TrtbenchError:
        """The error to raise for one of PyTorch's or of the user's code."""
        if isinstance(error, torch.cuda.OutOfMemoryError):
            return GpuMemoryError("The GPU is out of memory.", "Try a smaller batch.")
        is_compiler = type(error).__name__ in ("BackendCompilerFailed", "InductorError")
        # The exporter wraps the reason in advice for PyTorch's developers.
        while error.__cause__ and type(error).__module__.startswith("torch"):
            error = error.__cause__
        reason = str(error).strip().partition("\n\n")[0][:800]
        if type(error).__name__ == "RecompileError":
            reason = f"it is compiled again for each call: {reason.partition(': ')[2].split('#')[0]}"
        kind = MachineError if is_compiler else InputError
        return kind(f"{doing} raised {type(error).__name__}: {reason}", user_traceback(error))


def _seed() -> None:
    """Every worker must get the same random weights, or outputs could not be compared."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def _made(name: str) -> tuple[Any, tuple[Any, ...] | dict[str, Any]]:
    _seed()
    make = load_function(name)
    _seed()
    with blaming(file_of(name), name):
        made = make()
    if not (isinstance(made, tuple | list) and len(made) == 2):
        raise InputError(f"{name} must return a module and its example inputs.", THREE_LINES)
    module, examples = made
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{name} gave a {type(module).__name__} as its module.", THREE_LINES)
    if isinstance(examples, Mapping):
        return module, dict(examples)
    return module, tuple(examples) if isinstance(examples, tuple | list) else (examples,)


def _by_parameter(module: Any, examples: tuple[Any, ...] | dict[str, Any]) -> dict[str, Any]:
    if isinstance(examples, dict):
        return examples
    names = []
    try:
        for parameter in inspect.signature(module.forward).parameters.values():
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                names.append(parameter.name)
    except (TypeError, ValueError):  # as for TorchScript
        pass
    names += [f"input_{index}" for index in range(len(names), len(examples))]
    return dict(zip(names, examples, strict=False))
