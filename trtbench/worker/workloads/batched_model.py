"""A model whose samples are put together in batches, and padded."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from trtbench.files.dtypes import Array, Arrays
from trtbench.spec.result import Run
from trtbench.worker.batching.batch_feed import BatchFeed
from trtbench.worker.batching.collation import MOST_PREPARED, Collation
from trtbench.worker.batching.library import Extent, SampleLibrary
from trtbench.worker.batching.padding_check import OwnOutputs
from trtbench.worker.runtime.profiles import Batching
from trtbench.worker.runtime.worker_context import WorkerContext
from trtbench.worker.stages import description
from trtbench.worker.stages.stage import Stage

from .ready_model import new_stream
from .staged_model import StagedModel


class BatchedModel(StagedModel):
    """One stage whose call plans are batches of its library's rows, which a closed loop times.

    Under traffic, its `collation` puts each batch together from the requests that wait. A
    generation has too many shapes for that, so it runs the same full batches in turn.
    """

    def __init__(self, stage: Stage, library: SampleLibrary, worker: WorkerContext) -> None:
        self._library = library
        self._feeds = [cast(BatchFeed, call_plan.feed) for call_plan in stage.call_plans]
        super().__init__([stage], worker)
        self._own_outputs = OwnOutputs(stage, library)
        size = library.full_size
        self.batching = Batching({}, {}, 1 if self.is_one_launch else size, size)
        if self.is_one_launch and self.settings.load.is_open:
            streams = [requests[0].stream for requests in self.requests]
            under_graph = bool(self._calls[0][0].graph)
            more_streams = functools.partial(new_stream, worker)
            self.collation = Collation(
                library, stage.resources, streams, more_streams, under_graph, self._own_outputs.unbatched
            )

    def _graph_obstacle(self, stage: Stage) -> str | None:
        library = self._library
        is_collated = self.is_one_launch and self.settings.load.is_open
        if is_collated and stage.resources.model.captures_itself:
            return "A provider's graph keeps one shape, and these batches have several."
        is_ragged = is_collated and library.lengths_vary and not library.buckets
        if is_ragged and library.shapes_under_traffic > MOST_PREPARED:
            return (
                f"Batches that are padded to their longest have {library.shapes_under_traffic:,} "
                "shapes, and each would need a graph. --buckets keeps them few."
            )
        return super()._graph_obstacle(stage)

    def _outputs_by_sample(self) -> Iterator[Arrays]:
        """Each sample's own outputs. One that has several rows may lie in several batches."""
        rows = self._library.rows
        missing = {sample: self._library.size_of(sample) for sample in self._library.feeds}
        parts: dict[str, list[Mapping[str, Array]]] = {}
        call_plans = self._stages[0].call_plans
        for request, call_plan, feed in zip(self.requests[0], call_plans, self._feeds, strict=True):
            request.run()
            arrays = call_plan.results()
            for position, row in enumerate(feed.rows):
                sample = rows[row].sample
                missing[sample] -= 1
                if missing[sample] < 0:  # it was repeated to fill a batch
                    continue
                own = self._own_outputs.of_request(arrays, feed, position)
                parts.setdefault(sample, []).append(own)
                if not missing[sample]:
                    yield self._named(sample, parts.pop(sample))

    def _named(self, sample: str, parts: Sequence[Mapping[str, Array]]) -> Arrays:
        joined = self._own_outputs.joined(parts)
        return {f"{sample}/{name}": array for name, array in joined.items()}

    def each_output(self) -> Iterator[tuple[str, Array]]:
        """A generation may take minutes, so of those it gives only the first batch."""
        count = len(self._feeds[0].rows) if self.generates else None
        for outputs in itertools.islice(self._outputs_by_sample(), count):
            yield from outputs.items()

    def outputs(self) -> Arrays:
        """In the order of the samples, whatever their buckets."""
        places = {sample: index for index, sample in enumerate(self._library.feeds)}
        arrays = super().outputs().items()
        return dict(sorted(arrays, key=lambda entry: places[entry[0].partition("/")[0]]))

    def describe(self) -> Run:
        """Its shapes and its dataset are the samples' own, so that any padding of them compares."""
        library = self._library
        run = super().describe()
        assert run.dataset
        largest = Extent(library.full_size, library.longest(range(len(library.rows))))
        shapes = {}
        for name, shape in run.shapes.items():
            shapes[name] = list(library.resized(name, tuple(shape), largest))
        timed = list(itertools.chain(*(feed.rows for feed in self._feeds)))
        real_work = sum(math.prod(library.rows[row].lengths) for row in timed)
        padded_work = sum(feed.extent.work for feed in self._feeds)
        dataset = replace(
            description.dataset(list(library.sample_shapes.values()), run.dataset.by_shape),
            batches=len(self._feeds),
            mean_batch=round(len(timed) / len(self._feeds), 4),
            padding_share=round(1 - real_work / padded_work, 4) if padded_work else None,
        )
        generation = run.generation
        if generation and library.lengths_vary:
            generation = replace(generation, prompt_tokens=None)
        return replace(run, shapes=shapes, batch=library.full_size, dataset=dataset, generation=generation)

    def memory_bytes(self) -> dict[str, int]:
        """Under traffic, the inputs and outputs are those of the contexts that served it."""
        memory = super().memory_bytes()
        if self.collation and self.collation.gpu_bytes and "io" in memory:
            memory["io"] = self.collation.gpu_bytes
            memory.pop("each_stream", None)
        return memory
