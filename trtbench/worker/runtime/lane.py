"""What the timed passes drive, whichever runtime is behind it."""

from collections.abc import Callable, Collection

from trtbench.files import dtypes
from trtbench.files.dtypes import Array
from trtbench.spec.shapes import Shapes
from trtbench.worker.cuda.driver import Event, Stream
from trtbench.worker.cuda.graph import CudaGraph
from trtbench.worker.runtime.buffers import Binding, Bindings
from trtbench.worker.runtime.layout import Layout


class Lane:
    """One execution context on the stream and the buffers that its caller gave it.

    `launch` queues one inference and returns: it is `enqueue`, or the captured graph's launch.
    """

    def __init__(self, stream: Stream, bindings: Bindings) -> None:
        self.stream, self.inputs, self.outputs = stream, bindings.inputs, bindings.outputs
        self._given = set(bindings.inputs)
        self.input_consumed: Event | None = None
        self.graph: CudaGraph | None = None
        self.launch: Callable[[], None] = self.enqueue
        self._switched: object = None
        self._resident: Collection[str] = ()

    def enqueue(self) -> None:
        raise NotImplementedError

    def _take_shapes(self, shapes: Shapes) -> None:
        raise NotImplementedError

    def _selector(self, shapes: Shapes) -> Callable[[], None]:
        """The quickest way to tell the runtime again of the shapes that it has now."""
        raise NotImplementedError

    def shrink(self, shapes: Shapes) -> Callable[[], None]:
        """Use only the start of each buffer, with its values. What it returns does that again."""
        self.stream.synchronize()
        self._given = set(self.inputs)
        self._take_shapes(shapes)
        select = self._selector(shapes)
        fitted = [(x, x.layout, x.size) for x in (*self.inputs.values(), *self.outputs.values())]

        def switch() -> None:
            if self._switched is not switch:
                self._switched = switch
                select()
                for binding, layout, size in fitted:
                    binding.layout, binding.size = layout, size

        self._switched = switch
        return switch

    def sender(self, shapes: Shapes | None, copies: bool) -> Callable[[], None]:
        """Warm these shapes, or its only ones, and give what queues a whole request of them.

        A lane that has a graph gets one more for them, with the copies in it.
        """
        switch, stream = self.shrink(shapes) if shapes else lambda: None, self.stream

        def send() -> None:
            switch()
            if copies:
                self.upload(stream)
            self.enqueue()
            if copies:
                self.download(stream)

        send()
        stream.synchronize()
        warmed = CudaGraph(stream, send).launch if self.graph else send
        warmed()
        stream.synchronize()
        return warmed

    def reshape(self, shapes: Shapes) -> None:
        """Launch with these input shapes from now on. A graph of the old ones is dropped."""
        self.stream.synchronize()
        self.use_graph(None)
        self._take_shapes(shapes)

    def _fit(
        self, group: dict[str, Binding], name: str, layout: Layout, on_host: bool = False
    ) -> Binding:
        if name in group:
            group[name].resize(layout)
        else:
            group[name] = Binding(layout, on_host)
        return group[name]

    def use_graph(self, graph: CudaGraph | None) -> None:
        self.graph = graph
        self.launch = graph.launch if graph else self.enqueue

    def keep_on_gpu(self, names: Collection[str]) -> None:
        """These tensors are copied now, and then only for `infer`."""
        if names:
            self.upload(self.stream)
        self._resident = frozenset(names)

    def upload(self, stream: Stream) -> None:
        for name, binding in self.inputs.items():
            if name not in self._resident:
                binding.upload(stream)

    def download(self, stream: Stream) -> None:
        for name, binding in self.outputs.items():
            if name not in self._resident:
                binding.download(stream)

    def request(self) -> None:
        """Queue all that a caller's request needs: copy in, infer, copy out."""
        self.upload(self.stream)
        self.launch()
        self.download(self.stream)

    def infer(self) -> dict[str, Array]:
        resident, self._resident = self._resident, ()
        self.request()
        self._resident = resident
        self.stream.synchronize()
        return {
            name: dtypes.portable(binding.read(), binding.layout.dtype)
            for name, binding in self.outputs.items()
        }

    @property
    def io_bytes(self) -> int:
        bindings = (*self.inputs.values(), *self.outputs.values())
        return sum(buffer.size for buffer in {binding.device for binding in bindings} if buffer)
