"""CUPTI: what really ran on the GPU, and when."""

import contextlib
import ctypes
import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trtbench.errors import MachineError
from trtbench.worker import install_advice

_BUFFER_BYTES = 4 << 20


@dataclass(frozen=True)
class Operation:
    """A kernel, a memset or a copy that ran on the GPU."""

    name: str  # the kernel's, or "memset" or "memcpy"
    signature: tuple[object, ...]  # equal for operations that are alike
    start_ns: int  # by the GPU's clock
    end_ns: int  # by the same
    stream: int  # CUPTI's number for its stream
    call: int  # the number of the API call that queued it
    node: int  # its place in a graph


@dataclass(frozen=True)
class Bracket:
    """Two events that were timed against each other."""

    calls: range  # the numbers of the API calls that were made between them
    ms: float  # the time from one to the other


def load_cupti() -> Any:
    importlib.import_module("trtbench.worker.cuda.driver")  # which makes the `cuda` package whole
    try:
        cupti = importlib.import_module("cupti.cupti")
    except ImportError:
        raise MachineError("CUPTI is not installed.", install_advice.cupti()) from None
    with contextlib.suppress(Exception):  # pip puts the library where the loader does not look
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cupti")
    return cupti


class Tracer:
    """A record of the GPU's operations, which is kept while `tracing`."""

    def __init__(self) -> None:
        self._cupti = cupti = load_cupti()
        self._operations: list[Operation] = []
        kinds = cupti.ActivityKind
        self._kinds = (kinds.CONCURRENT_KERNEL, kinds.MEMSET, kinds.MEMCPY)
        with self._checked():
            cupti.activity_register_callbacks(lambda: (_BUFFER_BYTES, 0), self._take)

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise MachineError(
                f"CUPTI does not work here: {error}.",
                "It needs a driver as new as its own CUDA, and no other profiler may be attached.",
            ) from None

    def _take(self, records: list[Any]) -> None:
        for record in records:
            if record.kind == self._kinds[0]:
                name = str(record.name)
                shape = (record.grid_x, record.grid_y, record.grid_z, record.block_x)
            elif record.kind in self._kinds:
                name = "memset" if record.kind == self._kinds[1] else "memcpy"
                shape = (record.bytes, 0, 0, 0)
            else:
                continue
            self._operations.append(
                Operation(
                    name=name,
                    signature=(name, *map(int, shape)),
                    start_ns=int(record.start),
                    end_ns=int(record.end),
                    stream=int(record.stream_id),
                    call=int(record.correlation_id),
                    node=int(record.graph_node_id),
                )
            )

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with self._checked():
            for kind in self._kinds:
                self._cupti.activity_enable(kind)
        try:
            yield
        finally:
            with self._checked():
                for kind in self._kinds:
                    self._cupti.activity_disable(kind)

    @contextlib.contextmanager
    def watching_events(self) -> Iterator[list[Bracket]]:
        """The list to which each pair of events is added, as its elapsed time is asked for."""
        cupti = self._cupti
        brackets: list[Bracket] = []
        recorded: dict[int, int] = {}

        def called(_user: object, _domain: object, _id: object, call: Any) -> None:
            name = call.function_name
            if call.callback_site != cupti.ApiCallbackSite.API_EXIT:
                return
            if name.startswith("cuEventRecord"):
                recorded[_arguments(call, offset, 1)[0]] = call.correlation_id
            elif name.startswith("cuEventElapsedTime"):
                answer, start, end = _arguments(call, offset, 3)
                if start in recorded and end in recorded:
                    calls = range(recorded[start] + 1, recorded[end])
                    brackets.append(Bracket(calls, ctypes.c_float.from_address(answer).value))

        with self._checked():
            prefix = "" if hasattr(cupti, "callback_data_dtype") else "c_upti_"  # as in 12.8
            offset = getattr(cupti, f"{prefix}callback_data_dtype").fields["function_params"][1]
            subscriber = cupti.subscribe(called, None)
            cupti.enable_domain(1, subscriber, cupti.CallbackDomain.DRIVER_API)
        try:
            yield brackets
        finally:
            cupti.unsubscribe(subscriber)

    def collect(self) -> list[Operation]:
        """What has finished since the last call, in the order in which it was queued."""
        with self._checked():
            self._cupti.activity_flush_all(1)
        operations = self._operations
        self._operations = []
        return sorted(operations, key=lambda operation: (operation.call, operation.node))


def _arguments(call: Any, offset: int, count: int) -> list[int]:
    """A call's first arguments, which must all be pointers. The bindings give only the struct."""
    parameters = ctypes.c_size_t.from_address(call.ptr + offset).value
    return list((ctypes.c_size_t * count).from_address(parameters))
