"""Building engines from a model that is in memory, of which only one is kept."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from trtbench.files import disk
from trtbench.models.engine.header import parse_header
from trtbench.spec.plan import Plan
from trtbench.spec.result import AppliedRewrite, Conversion, Quantisation
from trtbench.worker.backends.tensorrt.builder import EngineBuilder
from trtbench.worker.rewrites import model_file

from .converter import ConvertedModel


@dataclass(frozen=True)
class Attempt:
    """An engine, and what its builder got."""

    engine: memoryview  # the plan's bytes
    model: ir.Model  # what it was built from
    conversion: Conversion | None = None  # if that model is a converted copy
    rewrites: Sequence[AppliedRewrite] = ()  # those that were applied to that copy alone
    fp32_layers: Collection[str] = ()  # for a builder that chooses the other types itself
    quantisation: Quantisation | None = None  # if that model is a quantised copy


class Attempts:
    """The maker of one model's engines. If that `is_unchanged`, it builds the user's own file."""

    def __init__(self, builder: EngineBuilder, model: ir.Model, folder: Path, is_unchanged: bool) -> None:
        self.builder = builder
        self.folder = folder
        self._model = model
        self._is_unchanged = is_unchanged
        self._file_numbers = itertools.count()
        self.unbuildable: ir.Model | None = None  # the last conversion, if the builder failed on it

    def as_it_is(self) -> Attempt:
        source = self.builder.model if self._is_unchanged else self.save_model(self._model)
        return Attempt(self.builder.build(source), self._model)

    def from_changed(self, model: ir.Model) -> Attempt:
        self.unbuildable = model
        engine = self.builder.build(self.save_model(model))
        self.unbuildable = None
        return Attempt(engine, model)

    def from_converted(self, converted: ConvertedModel) -> Attempt:
        engine = self.from_changed(converted.model).engine
        return Attempt(engine, converted.model, converted.conversion, converted.rewrites)

    def with_fp32_layers(self, names: Collection[str]) -> Attempt:
        engine = self.builder.build(self.save_model(self._model), names)
        return Attempt(engine, self._model, fp32_layers=names)

    def probed(self, attempt: Attempt, names: Collection[str]) -> Plan:
        """The same engine, with these inner tensors as outputs too."""
        model = attempt.model.clone()
        for node in model.graph:
            for value in node.outputs:
                if value.name in names and not value.is_graph_output():
                    model.graph.outputs.append(value)
        engine = self.builder.build(self.save_model(model), attempt.fp32_layers, probes=True)
        return self.save_engine(engine)

    def twin(self, attempt: Attempt) -> memoryview:
        """The same engine, with its layers' details."""
        if self._is_unchanged and attempt.model is self._model and not attempt.fp32_layers:
            source = self.builder.model
        else:
            source = self.save_model(attempt.model)
        engine: memoryview = self.builder.twin(source, attempt.fp32_layers)
        return engine

    def save_model(self, model: ir.Model) -> Path:
        """Write a model for the builder, in place of the last one."""
        path = self.folder / "model.onnx"
        model_file.save(model, path)
        return path

    def save_engine(self, engine: memoryview) -> Plan:
        """Write an engine to a new file, from which it can be loaded."""
        path = self.folder / f"{next(self._file_numbers)}.engine"
        disk.write_bytes(path, engine)
        header = parse_header(bytes(engine[:64]))
        source = str(self.builder.model)
        return Plan(source=source, path=str(path), size=engine.nbytes, header=header)
