"""Which layer each kernel belongs to.

With its profiler attached, TensorRT records an event before and after each layer, asks for the time
between the two, and reports it under the layer's name. Watching one such inference ties each name
to a pair of events, and so to the kernels that were queued between them.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trtbench.worker.cuda.cupti import Bracket, Operation, Tracer

from .layer_profiler import attach_profiler

if TYPE_CHECKING:
    from .engine_runner import EngineRunner


class Labels:
    """The layers of the kernels in one inference, carried over to other inferences.

    Kernels with one signature are queued in the same order every time. So the third such kernel of
    any inference belongs to the layer that queued the third in the inference that was watched.
    """

    def __init__(
        self, operations: Sequence[Operation], brackets: Sequence[Bracket], reports: Sequence[tuple[str, float]]
    ) -> None:
        by_time: defaultdict[float, deque[Bracket]] = defaultdict(deque)
        for bracket in brackets:
            by_time[bracket.ms].append(bracket)
        named = []
        for name, ms in reports:
            if by_time[ms]:
                named.append((by_time[ms].popleft(), name))
        owners: dict[int, str] = {}
        # The widest go first, so that a layer within another has the last word.
        for bracket, name in sorted(named, key=lambda pair: -len(pair[0].calls)):
            owners |= dict.fromkeys(bracket.calls, name)
        self._layers: defaultdict[object, list[str | None]] = defaultdict(list)
        for operation in operations:
            self._layers[operation.signature].append(owners.get(operation.call))

    def of(self, operations: Sequence[Operation]) -> list[str | None]:
        """Each one's layer. None if several layers use it, and it ran more or less often."""
        counts = Counter(operation.signature for operation in operations)
        seen: Counter[object] = Counter()
        labels = []
        for operation in operations:
            signature = operation.signature
            layers = self._layers[signature]
            if len(layers) == counts[signature]:
                labels.append(layers[seen[signature]])
            else:
                labels.append(layers[0] if len(set(layers)) == 1 else None)
            seen[signature] += 1
        return labels


def label_operations(runner: "EngineRunner", tracer: Tracer) -> Labels:
    reports = attach_profiler(runner)
    runner.launch()  # the first makes the profiler's events
    runner.stream.synchronize()
    tracer.collect()
    reports.clear()
    with tracer.watching_events() as brackets:
        runner.launch()
        runner.stream.synchronize()
    return Labels(tracer.collect(), brackets, reports)
