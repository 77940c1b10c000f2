"""Building engines from a model that is in memory, of which only one is kept."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from trtbench.files import disk
from trtbench.models.engine.plan import Plan, parse_header
from trtbench.spec.result import Conversion
from trtbench.worker.backends.tensorrt.builder import EngineBuilder
from trtbench.worker.rewrites import model_file


@dataclass(frozen=True)
class Attempt:
    """An engine, and what its builder got."""

    engine: memoryview
    model: ir.Model
    conversion: Conversion | None = None
    fp32_layers: Collection[str] = ()  # for a builder that chooses the other types itself


class Attempts:
    """The engines of one model. While that `is_unchanged`, the user's own file can be built."""

    def __init__(
        self, builder: EngineBuilder, model: ir.Model, folder: Path, is_unchanged: bool
    ) -> None:
        self.builder, self.folder = builder, folder
        self._model, self._is_unchanged = model, is_unchanged
        self._numbers = itertools.count()
        self.unbuildable: ir.Model | None = None  # the last conversion, if the builder failed on it

    def as_it_is(self) -> Attempt:
        source = self.builder.model if self._is_unchanged else self.saved(self._model)
        return Attempt(self.builder.build(source), self._model)

    def converted(self, model: ir.Model, conversion: Conversion) -> Attempt:
        self.unbuildable = model
        engine, self.unbuildable = self.builder.build(self.saved(model)), None
        return Attempt(engine, model, conversion)

    def with_fp32_layers(self, names: Collection[str]) -> Attempt:
        engine = self.builder.build(self.saved(self._model), names)
        return Attempt(engine, self._model, fp32_layers=names)

    def probed(self, attempt: Attempt, names: Collection[str]) -> Plan:
        """The same engine, with these inner tensors as outputs too."""
        model = attempt.model.clone()
        for node in model.graph:
            inner = [x for x in node.outputs if x.name in names and not x.is_graph_output()]
            model.graph.outputs.extend(inner)
        return self.written(self.builder.build(self.saved(model), attempt.fp32_layers, probes=True))

    def twin(self, attempt: Attempt) -> memoryview:
        """The same engine, with its layers' details."""
        is_own = self._is_unchanged and attempt.model is self._model and not attempt.fp32_layers
        source = self.builder.model if is_own else self.saved(attempt.model)
        engine: memoryview = self.builder.twin(source, attempt.fp32_layers)
        return engine

    def saved(self, model: ir.Model) -> Path:
        """It takes the place of the last one."""
        model_file.save(model, path := self.folder / "model.onnx")
        return path

    def written(self, engine: memoryview) -> Plan:
        disk.write_bytes(path := self.folder / f"{next(self._numbers)}.engine", engine)
        source, header = str(self.builder.model), parse_header(bytes(engine[:64]))
        return Plan(source=source, path=str(path), size=engine.nbytes, header=header)
