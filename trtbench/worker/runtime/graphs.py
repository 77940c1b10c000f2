"""Giving calls CUDA graphs, for a whole run or for a trial."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

from trtbench.errors import GpuMemoryError, MachineError
from trtbench.worker.cuda.driver import Stream
from trtbench.worker.cuda.graph import CudaGraph

from .calls import Call
from .interface import GraphState, Launch, Runner

_MOST_GRAPHS = 256  # on one stream


def capture(runner: Runner, work: Launch) -> CudaGraph:
    return runner.capture(work) or CudaGraph(cast(Stream, runner.stream), work)


def _graphs_of(calls: Sequence[Call], runs_first: bool) -> list[CudaGraph | None]:
    """None stands for a graph that the runtime captures itself.

    Each call `runs_first` if another may have run since it did. A runtime's work for new shapes or
    addresses must not be captured.
    """
    if max(Counter(call.runner.stream for call in calls).values()) > _MOST_GRAPHS:
        raise MachineError(f"The samples would take over {_MOST_GRAPHS} graphs.")
    graphs: list[CudaGraph | None] = []
    for call in calls:
        runner = call.runner
        if runs_first:
            call.enqueue()
            runner.stream.synchronize()
        with runner.capturing():
            graphs.append(None if runner.model.captures_itself else capture(runner, runner.launch))
    return graphs


def use_graphs(
    calls: Sequence[Call], runs_first: bool, subject: str = "This run", obstacle: str | None = None
) -> GraphState:
    """Give a graph to every one of a model's calls, or to none. Each must have run before.

    An `obstacle` is a reason that is already known why there can be none.
    """
    model = calls[0].runner.model
    graphs = []
    try:
        if obstacle:
            raise MachineError(obstacle)
        graphs = _graphs_of(calls, runs_first)
    except GpuMemoryError:
        raise
    except MachineError as error:
        message = f"The CUDA graph could not be captured. {error.message}"
        if model.settings.require_graph:
            raise MachineError(message, "Leave out --require-graph to run without.") from None
        model.worker.warn("graph-fallback", f"{message}\n{subject} has no graph. --require-graph makes that an error.")
    if not model.worker.barrier.all(bool(graphs)):  # NCCL needs a graph on every rank or on none
        return "fell-back"
    for call, graph in zip(calls, graphs, strict=True):
        call.use_graph(graph)
    return "runtime" if model.captures_itself else "captured"


@contextlib.contextmanager
def trying_graphs(calls: Sequence[Call], runs_first: bool) -> Iterator[bool]:
    """Within this, calls that have no graph launch one, if it gives True."""
    try:
        for call, graph in zip(calls, _graphs_of(calls, runs_first), strict=True):
            call.use_graph(graph)
    except MachineError as error:
        warn = calls[0].runner.model.worker.warn
        warn("graph-trial-failed", f"A CUDA graph would not work here. {error.message}")
    yield all(call.graph for call in calls)
    for call in calls:
        if graph := call.graph:
            call.use_graph(None)
            graph.close()
