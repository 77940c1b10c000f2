"""Writing a first suite file, with a case for each model in a folder."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.arrays import SavedArray
from trtbench.files.flag_tables import as_key, resolve_paths
from trtbench.files.inputs import sources_for
from trtbench.files.samples import list_samples, loader_of
from trtbench.models.build_folders import is_plan_file
from trtbench.models.narrowing import Narrowing, with_array_names
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.onnx.examples import examples_for
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.spec import flag_parsing, flags
from trtbench.spec.declaration import Flag
from trtbench.spec.description import Tensor
from trtbench.spec.flags import Given
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import Shapes, by_name
from trtbench.text import natural

_HEAD = """\
# A trtbench suite. Its keys are the flags of `trtbench run`, without the dashes in front.

[defaults]
"""
_HINTS = {
    "--cuda-graph": "# cuda-graph = true  # if you serve the models with CUDA graphs",
    "--max-p99": '# max-p99 = "5ms"  # fail a case whose latency passes this',
    "--check-outputs": "# check-outputs = true  # fail a case whose outputs differ from its base's",
    "--threshold": 'threshold = "5%"  # fail a case that is this much slower than before',
    "--rounds": "rounds = 5  # processes to measure in, since one may be lucky",
}
# These name one model's tensors or dimensions.
_SHAPES = flags.BY_NAME["--shapes"]
_DIM = flags.BY_NAME["--dim"]
_INPUT = flags.BY_NAME["--input"]
_OF_A_MODEL = (_SHAPES, _DIM, _INPUT)


class FirstSuite:
    """The `text` of a suite `file` for the models in a `folder`, with the `typed` flags as keys.

    A model's namesake in the `base` folder is its base. `guessed` names the cases that were given
    example sizes.
    """

    def __init__(self, folder: Path, file: Path, typed: Given, base: Path | None) -> None:
        if os.path.lexists(file):
            raise InputError(f"{file} exists already.", "Remove it, or name another file with -o.")
        flag_parsing.compare_settings(typed)
        has_provider = bool(flag_parsing.run_settings(typed)[0].provider)
        files = sorted(_files(folder), key=lambda path: natural(str(path)))
        engines = [] if has_provider else list(filter(is_plan_file, files))
        self.models = engines or [path for path in files if path.suffix.lower() == ".onnx"]
        if not self.models:
            missing = "ONNX model" if has_provider else "engine and no ONNX model"
            raise InputError(f"{folder} holds no {missing}.")
        self.guessed: list[str] = []
        self._home = os.path.realpath(file.parent)
        self._shared: dict[Flag, Sequence[str]] = {}  # the flags for [defaults]
        self._specific: dict[Flag, Sequence[str]] = {}  # those for the models that they fit
        self._unused: set[tuple[Flag, str]] = set()  # of those, what has fitted no model yet
        self._has_loader = any(map(loader_of, typed.get(_INPUT, ())))  # which is not run here
        for flag, texts in typed.items():
            is_loader = flag == _INPUT and self._has_loader
            if engines or is_loader or flag not in _OF_A_MODEL:  # an engine's inputs take a GPU
                self._shared[flag] = texts
            else:
                self._specific[flag] = texts
                self._unused |= {(flag, text) for text in texts}
        lines = [*self._key_lines(self._shared), *_hints(typed, bool(base))]
        lines += self._case_lines(folder, base, are_onnx=not engines)
        if self._unused:
            flag, text = min(self._unused, key=str)
            raise InputError(f"No model has all that {flag.name} {text} names.", "Give the flag once for each model.")
        self.text = _HEAD + "".join(f"{line}\n" for line in lines)

    def _case_lines(self, folder: Path, base: Path | None, are_onnx: bool) -> Iterator[str]:
        paths = [model.relative_to(folder) for model in self.models]
        for model, path, name in zip(self.models, paths, _case_names(paths), strict=True):
            yield from ("", "[[case]]", f"name = {_quoted(name)}")
            yield f"model = {_quoted(self._relative(model))}"
            if base:
                disk.open_input(base / path).close()
                yield f"base = {_quoted(self._relative(base / path))}"
            if are_onnx:
                yield from self._size_lines(name, model)

    def _relative(self, path: Path | str) -> str:
        text = disk.utf8_path(Path(os.path.relpath(path, self._home)).as_posix())
        return f"./{text}" if text.startswith("~") else text  # or it would mean a home folder

    def _key_lines(self, typed: Given) -> Iterator[str]:
        for flag, texts in typed.items():
            kept = texts if flag.repeats else texts[-1:]
            values = [_quoted(resolve_paths(flag, text, Path(), self._relative)) for text in kept]
            if not values:  # a switch
                yield f"{as_key(flag)} = true"
            elif len(values) == 1:
                yield f"{as_key(flag)} = {values[0]}"
            else:
                yield f"{as_key(flag)} = [{', '.join(values)}]"

    def _take_fitting(self, tensors: Sequence[Tensor]) -> dict[Flag, list[str]]:
        """The specific flags that fit a model with these tensors. They now count as used."""
        typed: dict[Flag, list[str]] = {}
        for flag, texts in self._specific.items():
            for text in texts:
                if _fits(flag, text, tensors):
                    typed.setdefault(flag, []).append(text)
                    self._unused.discard((flag, text))
        return typed

    def _size_lines(self, name: str, model: Path) -> Iterator[str]:
        """The flags that are for this model, and examples of the sizes that they leave open."""
        tensors = onnx_tensors(model)
        typed = self._take_fitting(tensors)
        if self._has_loader:  # its samples have the sizes
            yield from self._key_lines(typed)
            return
        settings = flag_parsing.run_settings({**self._shared, **typed})[0]
        tensors = with_onnx_batch_axes(model, tensors, settings)
        inputs = [tensor for tensor in tensors if tensor.mode == "input"]
        examples = examples_for(model, inputs, _given_shapes(inputs, settings), settings.sizes())
        sizes = {dim: opt for dim, (_, opt, _) in examples.spans.items()}
        left_to_be_1 = [dim for dim in examples.batches if sizes[dim] == 1]
        examples = examples.with_fixed(dict.fromkeys(left_to_be_1, 1))
        sizes = {dim: size for dim, size in sizes.items() if dim not in left_to_be_1}
        guesses = [*sizes, *examples.values]
        if guesses and not settings.generates:
            self.guessed.append(name)
            yield f"# Only examples: the sizes of {', '.join(map(_quoted, guesses))}."
            for dim, size in sizes.items():
                typed.setdefault(_DIM, []).append(f"{dim}={size}")
            if shapes := examples.shapes_flag():
                typed.setdefault(_SHAPES, []).append(shapes)
        if left_to_be_1 and not (settings.largest_batch or settings.load.is_open):
            yield "batch = 1"
        yield from self._key_lines(typed)


def _hints(typed: Given, has_base: bool) -> list[str]:
    given = {flag.name for flag in typed}
    # A live comparison sets its own rounds, and only it has a base's outputs.
    given.add("--rounds" if has_base else "--check-outputs")
    return [line for name, line in _HINTS.items() if name not in given]


def _case_names(paths: Sequence[Path]) -> Iterator[str]:
    """Each path without its suffix, or with it where two would be the same."""
    uses: Counter[Path] = Counter()
    for path in paths:
        uses.update({path, path.with_suffix("")})
    for path in paths:
        short = path.with_suffix("")
        yield (path if uses[short] > 1 else short).as_posix()


def _given_shapes(inputs: Sequence[Tensor], settings: RunSettings) -> Shapes:
    """The shapes that the flags give, or that the first sample's files have."""
    sources = sources_for(inputs, list_samples(settings.inputs)[0], settings.sized_shapes())
    saved = {name: file.shape for name, file in sources.items() if isinstance(file, SavedArray)}
    return by_name({**saved, **settings.sized_shapes()}, [tensor.name for tensor in inputs])


def _fits(flag: Flag, text: str, tensors: Sequence[Tensor]) -> bool:
    """Whether a model with these tensors has all that the flag's text names."""
    texts = with_array_names([text]) if flag.field == "inputs" else [text]
    narrowing = Narrowing(flag_parsing.run_settings({flag: texts})[0], "model")
    narrowing.values_for(tensors)
    try:
        narrowing.check()
    except InputError:
        return False
    return True


def _files(folder: Path) -> Iterator[Path]:
    """Its files at any depth, without those that are hidden."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list the folder {error.filename}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = (name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _quoted(text: str) -> str:
    """As a TOML string, which has JSON's escapes, and also needs one for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
