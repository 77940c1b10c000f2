"""A runner with buffers of its own, whose request is one launch on whatever they hold."""

import functools
from collections.abc import Collection, Mapping

from trtbench.files.dtypes import Arrays

from .buffer import Buffer, Port
from .calls import Call, Request
from .interface import Runner
from .layout import Layouts


class FixedRequest(Call, Request):
    """A request that is one call. The `uncopied` tensors are left out of its copies.

    Unless it `shares_runner`, its `launch` is the runner's own, so it must be the one bound.
    """

    def __init__(
        self, runner: Runner, ports: Mapping[str, Port], uncopied: Collection[str], shares_runner: bool
    ) -> None:
        Request.__init__(self, runner.stream)
        layouts = {name: port.layout for name, port in ports.items()}
        addresses = {name: port.buffer.address for name, port in ports.items()}
        if not shares_runner:
            self.enqueue = runner.launch  # type: ignore[method-assign]
        Call.__init__(self, runner, layouts, addresses)
        if not self.stream.is_gpu:  # there is nothing to copy, and nothing to wait for
            self.run = self.queue = self.enqueue  # type: ignore[method-assign]
        input_names = [tensor.name for tensor in runner.model.inputs]
        self._output_names = [tensor.name for tensor in runner.model.outputs]
        self.inputs = {name: ports[name] for name in input_names if name in ports}
        self.outputs = {name: ports[name] for name in self._output_names if name in ports}
        self._own_names = [name for name in self._output_names if name not in ports]
        for name, port in ports.items():
            if not port.buffer.is_on_gpu or name in uncopied:
                continue
            if name in self.inputs:
                self._copies_in.append(port.copy_in())
            else:
                self._copies_out.append(port.copy_out())
        for name in self._own_names:
            if name not in uncopied:
                self._own_downloads.append(functools.partial(runner.download, name))

    def warm(self, under_graph: bool) -> None:
        """Run it, so that its shapes are compiled, and give it a graph if it is to have one."""
        self.run()
        if under_graph and not self.graph:
            from .graphs import capture

            self.use_graph(capture(self.runner, self.runner.launch))
        self.run()

    def upload_all(self, uncopied: Collection[str] = ()) -> None:
        """Queue the copies of the inputs, even of those that a request leaves out."""
        for name, port in self.inputs.items():
            if name not in uncopied:
                port.upload(self.stream)

    def run_with_copies(self, uncopied: Collection[str] = ()) -> None:
        """Run and wait, with a copy of every tensor but these."""
        self.upload_all(uncopied)
        self.launch()
        for name in self._output_names:
            if name in uncopied:
                continue
            if name in self.outputs:
                self.outputs[name].download(self.stream)
            else:
                self.runner.download(name, self.stream)
        self.stream.synchronize()

    def infer(self) -> Arrays:
        self.run_with_copies(uncopied=self._own_names)
        arrays = {name: port.read() for name, port in self.outputs.items()} | self._own_outputs()
        return {name: arrays[name] for name in self._output_names}

    def output_shapes(self) -> dict[str, list[int]]:
        """Those of the last launch."""
        shapes = {name: port.layout.shape for name, port in self.outputs.items()}
        shapes |= {name: array.shape for name, array in self._own_outputs().items()}
        return {name: list(shapes[name]) for name in self._output_names}

    def _own_outputs(self) -> Arrays:
        return self.runner.own_outputs() if self._own_names else {}


class IoBuffers:
    """One runner's buffer for each input and output. On the CPU its outputs stay its own."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._buffers: dict[str, Buffer] = {}

    def bind(self, layouts: Layouts, uncopied: Collection[str] = (), shares_runner: bool = False) -> FixedRequest:
        """Give the runner a buffer for each of the layouts that it has just told.

        A buffer that is large enough stays where it is, with its values.
        """
        runner = self.runner
        tensors = runner.model.inputs
        if runner.stream.is_gpu:
            tensors += runner.model.outputs
        ports = {}
        for tensor in tensors:
            if tensor.name not in layouts:
                continue
            if tensor.name not in self._buffers:
                aliased = self._buffers.get(tensor.aliases or "")
                shares = aliased if aliased and aliased.is_on_gpu else None
                self._buffers[tensor.name] = Buffer(runner.stream, tensor.on_host, shares=shares)
            buffer = self._buffers[tensor.name]
            buffer.reserve(layouts[tensor.name].size_bytes)
            address = buffer.address
            buffer.host  # noqa: B018 (pinned now, and not in the first inference)
            runner.set_address(tensor.name, address)
            ports[tensor.name] = Port(layouts[tensor.name], buffer)
        runner.bound = request = FixedRequest(runner, ports, uncopied, shares_runner)
        return request

    @property
    def gpu_bytes(self) -> int:
        used = sum(buffer.used_bytes for buffer in self._buffers.values())
        return used + self.runner.own_output_bytes()

    def close(self) -> None:
        for buffer in self._buffers.values():
            buffer.close()
