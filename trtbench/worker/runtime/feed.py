"""The values of a model's inputs: what the user gave, and seeded random ones for the rest."""

import contextlib
import zlib
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from trtbench.errors import InputError
from trtbench.files import dtypes
from trtbench.files.arrays import SavedArray
from trtbench.files.disk import open_input
from trtbench.files.dtypes import Array
from trtbench.files.inputs import Raw, Source, Values, sources_for
from trtbench.files.json_arrays import JsonArray
from trtbench.files.samples import Sample, list_samples
from trtbench.spec.description import Tensor
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shape, Shapes, by_name, with_size
from trtbench.spec.warnings import Warn
from trtbench.units import format_shape, listed

from .layout import Layout

# Wide integers are mostly indices, masks or segment IDs, and only 0 and 1 are valid as all three.
_DEFAULTS = {"uint8": Values(0, 255), "int8": Values(0, 127), "int4": Values(0, 7), "e8m0": Values(1, 1)}


def usual_values(dtype: str) -> Values:
    """The range of an input's random values, unless the user gives one."""
    if dtype in _DEFAULTS:
        return _DEFAULTS[dtype]
    return Values(0, 1) if dtypes.is_integer(dtype) else Values(-1, 1)


class Feed:
    """The values of one sample's inputs. A `sample` takes the place of the settings' inputs.

    `shapes` are for inputs whose values are generated.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        settings: RunSettings,
        sample: Sample | None = None,
        shapes: Shapes | None = None,
    ) -> None:
        self._inputs = {tensor.name: tensor for tensor in inputs}
        self._shapes = shapes or {}
        self.sample = sample = sample or Sample("", tuple(settings.inputs))
        self._sources = sources_for(inputs, sample, settings.sized_shapes())
        self._settings = settings

    @property
    def generated(self) -> list[str]:
        """The inputs whose values are made up. Integers lead, being lengths or indices."""
        tensors = [tensor for name, tensor in self._inputs.items() if name not in self._sources]
        tensors = [tensor for tensor in tensors if tensor.example is None]
        tensors.sort(key=lambda tensor: not dtypes.is_integer(tensor.dtype))
        return [tensor.name for tensor in tensors if not tensor.is_shape_tensor]

    def source(self, name: str) -> Source | None:
        return self._sources.get(name)

    def identity(self, name: str) -> Hashable:
        """With an input's name and layout, all that decides its values."""
        return self.source(name)

    def padding(self, name: str) -> tuple[int, ...]:
        """How far each row of an input is padded, if any is."""
        return ()

    def given_shapes(self) -> dict[str, Shape]:
        """What `--shapes` and the input files fix. For a shape tensor, that is its values."""
        shapes = by_name(self._settings.sized_shapes(), list(self._inputs)) | dict(self._shapes)
        for name, source in self._sources.items():
            tensor = self._inputs[name]
            if tensor.is_shape_tensor:
                values = self.array(Layout(tensor.dtype, tensor.shape), name)
                shape = tuple(int(value) for value in values.flat)
            elif isinstance(source, SavedArray):
                shape = source.shape
            else:
                continue
            if shapes.setdefault(name, shape) != shape:
                raise InputError(
                    f"--shapes gives '{name}' as {format_shape(shapes[name])}, "
                    f"but --input gives {format_shape(shape)}.",
                    "Leave it out of --shapes.",
                )
        return shapes

    def values(self, name: str, layout: Layout, shapes: Shapes) -> Array:
        """What an input holds when the inputs have these shapes, which give a shape tensor's."""
        if self._inputs[name].is_shape_tensor:
            return np.array(shapes[name], dtypes.numpy_dtype(layout.dtype)).reshape(layout.shape)
        return self.array(layout, name)

    def array(self, layout: Layout, name: str, default: Values | None = None) -> Array:
        """An input's values: those that were given, or else random ones in the `default` range."""
        example = self._inputs[name].example
        if example is not None and name not in self._sources:
            return tiled(example, layout.shape)
        source = self._sources.get(name, default or usual_values(layout.dtype))
        if isinstance(source, Raw):
            return _from_raw(source, layout, name)
        if isinstance(source, SavedArray):
            return self._from_saved(source, layout, name)
        # Each input has its own stream of numbers, whatever the others are and their order.
        seed = [self._settings.seed, zlib.crc32(name.encode("utf-8", "replace"))]
        return random_values(source, layout, name, np.random.default_rng(seed))

    def _from_saved(self, source: SavedArray, layout: Layout, name: str) -> Array:
        """The file's samples are repeated to fill a batch of --max-batch, or any if it is one."""
        axis = self._inputs[name].batch_axis
        is_one_request = isinstance(source, JsonArray) and source.is_one_request
        repeats = is_one_request or self._settings.load.max_batch
        if not repeats or not isinstance(axis, int) or len(source.shape) != len(layout.shape):
            return _from_array(source, layout, name)
        saved = with_size(layout.shape, axis, max(source.shape[axis], 1))
        array = _from_array(source, Layout(layout.dtype, saved), name)
        return array.take(range(layout.shape[axis]), axis, mode="wrap")


def tiled(array: Array, shape: Shape) -> Array:
    """The array, cut or repeated along each axis to this shape."""
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    return array


def feeds_of(inputs: Sequence[Tensor], settings: RunSettings) -> dict[str, Feed]:
    """One for each sample, by name. All must give the same inputs, or some would be part random."""
    feeds: dict[str, Feed] = {}
    for sample in list_samples(settings.inputs):
        with naming_sample(sample.name):
            feeds[sample.name] = feed = Feed(inputs, settings, sample)
            first = next(iter(feeds))
            if odd := set(feed.generated) ^ set(feeds[first].generated):
                raise InputError(f"Only one of it and '{first}' has {listed(sorted(odd))}.")
    return feeds


@contextlib.contextmanager
def naming_sample(name: str) -> Iterator[None]:
    """An InputError within this says which sample it is about."""
    try:
        yield
    except InputError as error:
        if name:
            error.message = f"In the sample '{name}': {error.message}"
        raise


def note_generated(names: Sequence[str], warn: Warn) -> None:
    """Note these inputs for the error message, should the model fail on them."""
    if names:
        warn(
            "inputs-generated", f"The values of {listed(names)} were generated at random. Give real ones with --input."
        )


def warn_of_random_work(names: Sequence[str], warn: Warn) -> None:
    if names:
        warn(
            "data-dependent-work",
            f"The amount of work depends on the values of {listed(names)}, which are random, so "
            "these figures may not be those of real data. Give real values with --input.",
        )


def _from_raw(source: Raw, layout: Layout, name: str) -> Array:
    with open_input(source.path) as file:
        size = source.path.stat().st_size
        if size != layout.size_bytes:
            remedy = "Raw files must match to the byte. A .npy file carries its own shape."
            if size == 2 * layout.size_bytes:
                remedy = f"It is twice the size: is its type wider than {layout.dtype}?"
            raise InputError(
                f"{source.path} has the wrong size for '{name}': expected {layout.size_bytes:,} "
                f"bytes ({layout.dtype} {format_shape(layout.shape)}), found {size:,}.",
                remedy,
            )
        data = file.read()
    if layout.dtype == "bool" and data.translate(None, b"\0\1"):
        raise InputError(f"{source.path} holds bytes other than 0 and 1, and '{name}' is bool.")
    return layout.unpack(data)


def _from_array(source: SavedArray, layout: Layout, name: str) -> Array:
    if source.shape != layout.shape:
        raise InputError(
            f"{source} has the wrong shape for '{name}': expected "
            f"{format_shape(layout.shape)}, found {format_shape(source.shape)}."
        )
    array = source.read()
    wanted = dtypes.numpy_dtype(layout.dtype)
    if array.dtype == wanted:
        return array
    if dtypes.is_extended(layout.dtype):
        if array.dtype.kind == "V" and array.dtype.itemsize == wanted.itemsize:
            return array.view(wanted)  # how NumPy saves a type that it does not know
        convertible_kinds = "iu" if dtypes.is_integer(layout.dtype) else "f"
        if array.dtype.kind in convertible_kinds:
            if array.size:
                check_bounds(Values(array.min(), array.max()), layout, name)
            return array.astype(wanted)
    saved_as = dtypes.portable(np.empty(0, wanted), layout.dtype).dtype
    raise InputError(
        f"{source} has the wrong type for '{name}': expected {wanted}, found {array.dtype}.",
        f"Save it with .astype('{saved_as}').",
    )


def check_bounds(values: Values, layout: Layout, name: str) -> None:
    least, most = dtypes.bounds(layout.dtype)
    for value in (values.low, values.high):
        if not least <= value <= most:
            raise InputError(f"'{name}' is {layout.dtype}, which holds {least:g} to {most:g}, not {value}.")
        if dtypes.is_integer(layout.dtype) and value != int(value):
            raise InputError(f"'{name}' is {layout.dtype}, which cannot hold {value}.")


def random_values(values: Values, layout: Layout, name: str, rng: np.random.Generator) -> Array:
    check_bounds(values, layout, name)
    if dtypes.is_integer(layout.dtype):
        array = rng.integers(int(values.low), int(values.high), layout.shape, endpoint=True)
        return np.asarray(array).astype(dtypes.numpy_dtype(layout.dtype))
    if values.is_constant:
        return np.full(layout.shape, values.low, dtypes.numpy_dtype(layout.dtype))
    unit = rng.random(layout.shape, np.float32)
    spread = values.low * (1 - unit) + values.high * unit
    return np.asarray(spread).astype(dtypes.numpy_dtype(layout.dtype))
