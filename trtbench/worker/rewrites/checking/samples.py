"""The inputs that a build is checked on: the user's, and made-up ones where those do not reach."""

import dataclasses
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtbench.files.arrays import SavedArray
from trtbench.files.dtypes import Array
from trtbench.files.inputs import Raw, Values
from trtbench.models.batches import batch_of
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, fits, misfit
from trtbench.spec.traffic_settings import LoadSettings
from trtbench.worker.rewrites.checking.generated import Table, generate
from trtbench.worker.runtime import profiles
from trtbench.worker.runtime.feed import Feed, feeds_of, naming_sample, random_values, usual_values
from trtbench.worker.runtime.layout import Layout

_FEWEST_GENERATED, _MOST_GENERATED = 2, 6  # for each profile
_GENERATED_VALUES = 1 << 19  # in all of a profile's samples, which bounds the CPU's time


@dataclass(frozen=True, eq=False)
class Sample:
    """One value for each input. Nothing is read or generated until it is needed."""

    name: str  # the file's, in a folder
    is_given: bool  # whether it holds real values of the user's
    shapes: Shapes
    profile: int | None  # None if the engine does not take these shapes
    variant: int  # the kind of data that is generated, where none is given
    feed: Feed
    has_other_ids: bool = False  # whether the ids that were given are replaced

    def __str__(self) -> str:
        if not self.is_given:
            return "generated inputs"
        return f"the sample '{self.name}'" if self.name else "the given input"


class Samples:
    """All the samples of one build. `inputs` are the engine's, with their profiles."""

    def __init__(
        self, inputs: Sequence[Tensor], settings: RunSettings, tables: Mapping[str, Table]
    ) -> None:
        self._inputs, self._tables, self._seed = inputs, tables, settings.seed
        self._profiles = len(inputs[0].profiles) if inputs else 1
        self._reads_raw = not any(":" in x or "hw" in x for x in settings.build.input_formats)
        plain = dataclasses.replace(settings, shapes={}, load=LoadSettings())
        feeds = feeds_of(inputs, plain)
        first = next(iter(feeds.values()))
        self.not_given = [x.name for x in inputs if not self._is_real(first, x.name)]
        self.all: list[Sample] = []
        has_file = any(isinstance(first.source(x.name), SavedArray | Raw) for x in inputs)
        if not self.not_given or (has_file and len(self.not_given) < len(inputs)):
            for name, feed in feeds.items():
                with naming_sample(name):
                    self.all += self._given(name, feed)
        # A few real sentences may lack the one token that sets off a model's largest values.
        self.for_ranges = self._with_other_ids(self.all[0]) if self.all and tables else []
        for profile in sorted(set(range(self._profiles)) - {x.profile for x in self.all}):
            self.all += self._generated(profile, first)

    def arrays(self, sample: Sample) -> dict[str, Array]:
        with naming_sample(sample.name):
            return {tensor.name: self._array(sample, tensor) for tensor in self._inputs}

    def _is_real(self, feed: Feed, name: str) -> bool:
        source = feed.source(name)
        if isinstance(source, Values):
            return source.low == source.high
        return isinstance(source, SavedArray) or (isinstance(source, Raw) and self._reads_raw)

    def _given(self, name: str, feed: Feed) -> list[Sample]:
        """One, or two if a branch is chosen by an input that was left out."""
        given = feed.given_shapes()
        for tensor in self._inputs:
            shape = given.get(tensor.name, tensor.shape)
            if (
                tensor.name in given
                and not tensor.is_shape_tensor
                and not fits(shape, tensor.shape)
            ):
                raise misfit(tensor.name, shape, tensor.shape)
        shapes, profile = self._placed(given)
        switches = [x for x in self._inputs if x.dtype == "bool" and math.prod(x.shape) == 1]
        variants = 2 if any(x.name in self.not_given for x in switches) else 1
        return [Sample(name, True, shapes, profile, variant, feed) for variant in range(variants)]

    def _with_other_ids(self, sample: Sample) -> list[Sample]:
        variants = range(_MOST_GENERATED)
        return [dataclasses.replace(sample, variant=x, has_other_ids=True) for x in variants]

    def _placed(self, given: Shapes) -> tuple[Shapes, int | None]:
        """Every input's shape in the first profile that takes them, if need be at another batch."""
        inputs = self._inputs
        options = []
        for rebatches in (False, True):
            for profile in range(self._profiles):
                opt = profiles.opt_shapes(inputs, profile)
                batch = batch_of(inputs, opt) if rebatches else None
                options.append(shapes := profiles.shapes_at(inputs, given, {}, batch, opt))
                if profile in profiles.fitting(inputs, self._profiles, shapes):
                    return shapes, profile
        return options[0], None

    def _generated(self, profile: int, feed: Feed) -> list[Sample]:
        shapes = profiles.opt_shapes(self._inputs, profile)
        values = sum(math.prod(shapes[x.name]) for x in self._inputs if not x.is_shape_tensor)
        count = min(max(_GENERATED_VALUES // max(values, 1), _FEWEST_GENERATED), _MOST_GENERATED)
        return [Sample("", False, shapes, profile, variant, feed) for variant in range(count)]

    def _array(self, sample: Sample, tensor: Tensor) -> Array:
        name, shape, feed = tensor.name, sample.shapes[tensor.name], sample.feed
        if tensor.is_shape_tensor:
            return np.array(shape, tensor.dtype).reshape(tensor.shape)
        layout, source = Layout(tensor.dtype, shape), feed.source(name)
        is_replaced = sample.has_other_ids and name in self._tables
        if sample.is_given and name not in self.not_given and not is_replaced:
            if isinstance(source, SavedArray):  # its rows are repeated to fill a larger batch
                return np.resize(feed.array(Layout(tensor.dtype, source.shape), name), shape)
            return feed.array(layout, name)
        rng = np.random.default_rng([self._seed, sample.variant, zlib.crc32(name.encode())])
        if isinstance(source, Values):
            return random_values(source, layout, name, rng)
        made = generate(layout, self._tables.get(name), sample.variant, rng)
        return (
            random_values(usual_values(layout.dtype), layout, name, rng) if made is None else made
        )
