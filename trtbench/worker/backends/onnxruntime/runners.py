"""The two ways to run a session: bound to its caller's memory, or on NumPy's arrays."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from trtbench.errors import InputError, MachineError
from trtbench.files.dtypes import Array, Arrays
from trtbench.worker.runtime.array_runner import ArrayRunner
from trtbench.worker.runtime.interface import Launch, LayerTimes, LoadedModel, Runner
from trtbench.worker.runtime.layout import Layout, dtype_of
from trtbench.worker.runtime.stream import WorkStream

from .session import Session

if TYPE_CHECKING:
    from .session_model import SessionModel


class CpuRunner(ArrayRunner):
    """A fixed sample on the CPU, which is run as a plain program would run it."""

    def __init__(self, model: LoadedModel, stream: WorkStream, session: Session) -> None:
        super().__init__(model, stream)
        self._session = session

    def run_once(self, inputs: Arrays) -> Arrays:
        outputs = self._session.run_once(inputs)
        self._run = self._session.api.run
        self._outputs = list(outputs.values())
        return outputs

    def compute(self, inputs: Arrays) -> Sequence[Array]:
        try:
            return self._run(None, inputs)  # type: ignore[no-any-return]
        except Exception as error:
            raise self._session.provider.failure("run the model", error, MachineError) from None

    def layers(self, launch: Launch, iterations: int, hold: object) -> LayerTimes:
        return self._session.layers(self.input_arrays(), iterations)


class BoundRunner(Runner):
    """A session with an I/O binding, to which each tensor is bound with its shape and address."""

    model: "SessionModel"

    def __init__(self, model: "SessionModel", stream: WorkStream, session: Session, is_fixed: bool) -> None:
        super().__init__(model, stream)
        self._session = session
        self._provider = model.provider
        self._is_fixed = is_fixed
        self._element_types: dict[str, type] = {}  # as a run has shown them
        self._input_names = {tensor.name for tensor in model.inputs}
        self._output_names = [tensor.name for tensor in model.outputs]
        self._device = ("cuda", model.settings.device) if stream.is_gpu else ("cpu", 0)
        self._run_options = session.run_options(bound=True)
        self._tried_inputs: Arrays = {}  # those of its first run, until it is prepared
        self._binding: Any = None
        self._batch_bindings: dict[object, Any] = {}

    def run_once(self, inputs: Arrays) -> Arrays:
        outputs = self._session.run_once(inputs)
        for array in outputs.values():
            if not dtype_of(array):
                raise InputError(f"--provider does not support tensors of type {array.dtype}.")
        for name, array in (inputs | outputs).items():
            self._element_types[name] = array.dtype.type
        if self._binding is None:
            self._run = self._session.api.run_with_iobinding
            self._binding = self._session.api.io_binding()
            self._tried_inputs = inputs if self._is_fixed else {}
            if not self._is_fixed:
                for name in self._output_names:  # which fixes their order
                    self._binding.bind_output(name)
        return outputs

    def prepare(self) -> None:
        if not self._is_fixed:
            return
        with self._provider.checked("bind the inputs and outputs"):
            self._bind()
        if self._session.is_first:
            self._session.report_fallback(self._tried_inputs)
        self._tried_inputs = {}

    def launch(self) -> None:
        try:
            if self.changed:
                self._bind()
            self._run(self._binding, self._run_options)
        except Exception as error:
            raise self._provider.failure("run the model", error, MachineError) from None

    def _bind(self) -> None:
        if self._is_fixed:
            self._select_batch_binding()
            self.changed.clear()
            return
        for name in self.changed:
            self._bind_tensor(name)
        # An output of its own is bound for every launch, or it would keep the last one's shape.
        self.changed = {name for name in self._output_names if name not in self.addresses}

    def _select_batch_binding(self) -> None:
        """Each size of batch has a binding, so that a change of size costs next to nothing."""
        key = (*self.shapes.values(), *self.addresses.values())
        if key in self._batch_bindings:
            self._binding = self._batch_bindings[key]
            return
        self._binding = self._batch_bindings[key] = self._session.api.io_binding()
        for name in self._element_types:
            self._bind_tensor(name)

    def _bind_tensor(self, name: str) -> None:
        if name not in self.addresses:
            self._binding.bind_output(name)
            return
        memory = (*self._device, self._element_types[name], self.shapes[name], self.addresses[name])
        if name in self._input_names:
            self._binding.bind_input(self._provider.input_name(name), *memory)
        else:
            self._binding.bind_output(name, *memory)

    def own_outputs(self) -> Arrays:
        outputs = zip(self._output_names, self._binding.get_outputs(), strict=True)
        return {name: value.numpy().copy() for name, value in outputs if name not in self.addresses}

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        if not self.model.allows_graph:
            raise MachineError("A provider's graph keeps one shape and one address for each tensor.")
        yield

    def layers(self, launch: Launch, iterations: int, hold: object) -> LayerTimes:
        if self._is_fixed:
            self._provider.warn(
                "host-layer-times",
                "ONNX Runtime times each node on the host, and a TensorRT provider shows as one "
                "node. For GPU times by layer, leave out --provider.",
            )
        inputs = {}
        for tensor in self.model.inputs:
            layout = Layout(tensor.dtype, self.shapes[tensor.name])
            host = self.stream.allocate_host(layout.size_bytes)
            self.stream.copy_out(host.address, self.addresses[tensor.name], layout.size_bytes)
            self.stream.synchronize()
            inputs[tensor.name] = layout.unpack(host.bytes)
        return self._session.layers(inputs, iterations)
