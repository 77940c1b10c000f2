"""The inputs that a build is checked on: the user's, and made-up ones where those do not reach."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtbench.files.arrays import SavedArray
from trtbench.files.dtypes import Array, Arrays
from trtbench.files.inputs import Raw, Values
from trtbench.models.batches import batch_of
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, fits, misfit
from trtbench.spec.traffic_settings import LoadSettings
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.feed import Feed, feeds_of, naming_sample, random_values, usual_values
from trtbench.worker.runtime.layout import Layout

from .generated import Table, generate

_FEWEST_GENERATED = 2  # samples for each profile
_MOST_GENERATED = 6
_GENERATED_VALUES = 1 << 19  # in all of a profile's samples, which bounds the CPU's time


@dataclass(frozen=True, eq=False)
class Sample:
    """One value for each input. Nothing is read or generated until it is needed."""

    name: str  # the file's, in a folder
    is_given: bool  # whether it holds real values of the user's
    shapes: Shapes  # of every input
    profile: int | None  # None if the engine does not take these shapes
    variant: int  # the kind of data that is generated, where none is given
    feed: Feed  # where the given values come from
    has_other_ids: bool = False  # whether the ids that were given are replaced

    def __str__(self) -> str:
        if not self.is_given:
            return "generated inputs"
        return f"the sample '{self.name}'" if self.name else "the given input"


class Samples:
    """All the samples of one build. `inputs` are the engine's, with their profiles."""

    def __init__(
        self, inputs: Sequence[Tensor], settings: RunSettings, tables: Mapping[str, Table], seed: int = 0
    ) -> None:
        self.inputs = inputs
        self._tables = tables
        self._seed = seed  # not the settings', by which builds are not cached
        self._profile_count = len(inputs[0].profiles) if inputs else 1
        # Raw bytes are for the engine, whose types and formats may not be the model's.
        formats = settings.build.input_formats
        self._reads_raw = not any(":" in text or "hw" in text for text in formats)
        feeds = feeds_of(inputs, replace(settings, shapes={}, load=LoadSettings()))
        first_feed = next(iter(feeds.values()))
        names = [tensor.name for tensor in inputs]
        self.not_given = [name for name in names if not self._is_real(first_feed, name)]

        self.all: list[Sample] = []
        has_file = any(isinstance(first_feed.source(name), SavedArray | Raw) for name in names)
        if not self.not_given or (has_file and len(self.not_given) < len(inputs)):
            for name, feed in feeds.items():
                with naming_sample(name):
                    self.all += self._given(name, feed)
        # A few real sentences may lack the one token that sets off a model's largest values.
        self.for_ranges = self.with_other_ids(self.all[0]) if self.all and tables else []
        covered = {sample.profile for sample in self.all}
        for profile in range(self._profile_count):
            if profile not in covered:
                self.all += self._generated(profile, first_feed)

    def arrays(self, sample: Sample) -> Arrays:
        with naming_sample(sample.name):
            return {tensor.name: self._array(sample, tensor) for tensor in self.inputs}

    def made_up_numbers(self, sample: Sample) -> set[str]:
        """The inputs of one value that is no id, for which not even a range was given."""
        names = set(sample.feed.generated) - self._tables.keys()
        return {name for name in names if math.prod(sample.shapes[name]) == 1}

    def _is_real(self, feed: Feed, name: str) -> bool:
        """Whether the user gave this input's very values, and not only a range of them."""
        source = feed.source(name)
        if isinstance(source, Values):
            return source.is_constant
        return isinstance(source, SavedArray) or (isinstance(source, Raw) and self._reads_raw)

    def _given(self, name: str, feed: Feed) -> list[Sample]:
        """A feed as one sample, or as two if a branch is chosen by an input that was left out."""
        given = feed.given_shapes()
        variants = 1
        for tensor in self.inputs:
            shape = given.get(tensor.name)
            if shape is not None and not tensor.is_shape_tensor and not fits(shape, tensor.shape):
                raise misfit(tensor.name, shape, tensor.shape)
            is_switch = tensor.dtype == "bool" and math.prod(tensor.shape) == 1
            if is_switch and tensor.name in self.not_given:
                variants = 2
        shapes, profile = self._fit_to_profile(given)
        return [Sample(name, True, shapes, profile, variant, feed) for variant in range(variants)]

    def with_other_ids(self, sample: Sample) -> list[Sample]:
        return [replace(sample, variant=variant, has_other_ids=True) for variant in range(_MOST_GENERATED)]

    def _fit_to_profile(self, given: Shapes) -> tuple[Shapes, int | None]:
        """Every input's shape in the first profile that takes them, if need be at another batch."""
        inputs = self.inputs
        tried = []
        for rebatches in (False, True):
            for profile in range(self._profile_count):
                opt = profiles.opt_shapes(inputs, profile)
                batch = batch_of(inputs, opt) if rebatches else None
                shapes = profiles.shapes_at(inputs, given, {}, batch, opt)
                if profile in profiles.fitting(inputs, self._profile_count, shapes):
                    return shapes, profile
                tried.append(shapes)
        return tried[0], None

    def _generated(self, profile: int, feed: Feed) -> list[Sample]:
        shapes = profiles.opt_shapes(self.inputs, profile)
        data_inputs = [tensor for tensor in self.inputs if not tensor.is_shape_tensor]
        values = sum(math.prod(shapes[tensor.name]) for tensor in data_inputs)
        affordable = _GENERATED_VALUES // max(values, 1)
        count = min(max(affordable, _FEWEST_GENERATED), _MOST_GENERATED)
        return [Sample("", False, shapes, profile, variant, feed) for variant in range(count)]

    def _array(self, sample: Sample, tensor: Tensor) -> Array:
        name = tensor.name
        shape = sample.shapes[name]
        feed = sample.feed
        if tensor.is_shape_tensor:
            return np.array(shape, tensor.dtype).reshape(tensor.shape)
        layout = Layout(tensor.dtype, shape)
        source = feed.source(name)
        is_replaced = sample.has_other_ids and name in self._tables
        if sample.is_given and name not in self.not_given and not is_replaced:
            if isinstance(source, SavedArray):  # its rows are repeated to fill a larger batch
                return np.resize(feed.array(Layout(tensor.dtype, source.shape), name), shape)
            return feed.array(layout, name)
        rng = np.random.default_rng([self._seed, sample.variant, zlib.crc32(name.encode())])
        if isinstance(source, Values):
            return random_values(source, layout, name, rng)
        generated = generate(layout, self._tables.get(name), sample.variant, rng)
        if generated is None:
            return random_values(usual_values(layout.dtype), layout, name, rng)
        return generated
