"""Writing a first suite file, with a case for each model in a folder."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.arrays import SavedArray
from trtbench.files.flag_tables import as_key, located
from trtbench.files.inputs import sources_for
from trtbench.files.samples import each_sample
from trtbench.models.build_folders import is_engine
from trtbench.models.narrowing import Narrowing, with_names
from trtbench.models.onnx.batches import with_onnx_batch_axes
from trtbench.models.onnx.examples import examples_for
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.spec import flag_parsing, flags
from trtbench.spec.declaration import Flag
from trtbench.spec.description import Tensor
from trtbench.spec.flags import Given
from trtbench.spec.shapes import by_name
from trtbench.text import natural

_HEAD = """\
# A trtbench suite. Its keys are the flags of `trtbench run`, without the dashes in front.

[defaults]
"""
_HINTS = {
    "--cuda-graph": "# cuda-graph = true  # if you serve the models with CUDA graphs",
    "--max-p99": '# max-p99 = "5ms"  # fail a case whose latency passes this',
    "--threshold": 'threshold = "5%"  # fail a case that is this much slower than before',
    "--rounds": "rounds = 5  # processes to measure in, since one may be lucky",
}
# These name one model's tensors or dimensions.
_OF_A_MODEL = [flags.BY_NAME[name] for name in ("--shapes", "--dim", "--input")]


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
        found = sorted(_files(folder), key=lambda path: natural(str(path)))
        engines = [] if has_provider else list(filter(is_engine, found))
        self.models = engines or [path for path in found if path.suffix.lower() == ".onnx"]
        if not self.models:
            raise InputError(
                f"{folder} holds no {'' if has_provider else 'engine and no '}ONNX model."
            )
        self._home, self.guessed = os.path.realpath(file.parent), list[str]()
        # What an engine's inputs are takes a GPU to tell.
        self._shared = {x: texts for x, texts in typed.items() if engines or x not in _OF_A_MODEL}
        self._own = {flag: texts for flag, texts in typed.items() if flag not in self._shared}
        self._unused = {(flag, text) for flag, texts in self._own.items() for text in texts}
        given = {flag.name for flag in typed} | ({"--rounds"} if base else set())
        lines = [*self._keys(self._shared), *(x for flag, x in _HINTS.items() if flag not in given)]
        inside = [model.relative_to(folder) for model in self.models]
        uses = Counter(name for path in inside for name in {path, path.with_suffix("")})
        for model, path in zip(self.models, inside, strict=True):
            name = (path if uses[path.with_suffix("")] > 1 else path.with_suffix("")).as_posix()
            lines += ["", "[[case]]", f"name = {_quoted(name)}"]
            lines.append(f"model = {_quoted(self._place(model))}")
            if base:
                disk.open_input(base / path).close()
                lines.append(f"base = {_quoted(self._place(base / path))}")
            lines += [] if engines else self._sizes(name, model)
        for flag, text in sorted(self._unused, key=str):
            raise InputError(
                f"No model has all that {flag.name} {text} names.",
                "Give the flag once for each model.",
            )
        self.text = _HEAD + "".join(f"{line}\n" for line in lines)

    def _place(self, path: Path | str) -> str:
        place = disk.for_library(Path(os.path.relpath(path, self._home)).as_posix())
        return f"./{place}" if place.startswith("~") else place  # or it would mean a home folder

    def _keys(self, typed: Mapping[Flag, Sequence[str]]) -> Iterator[str]:
        for flag, texts in typed.items():
            kept = texts if flag.repeats else texts[-1:]
            values = [_quoted(located(flag, text, Path(), self._place)) for text in kept] or [
                "true"
            ]
            yield f"{as_key(flag)} = " + (f"[{', '.join(values)}]" if values[1:] else values[0])

    def _sizes(self, name: str, model: Path) -> Iterator[str]:
        """The flags that are for this model, and examples of the sizes that they leave open."""
        tensors = onnx_tensors(model)
        own = {
            flag: [x for x in texts if _fits(flag, x, tensors)] for flag, texts in self._own.items()
        }
        own = {flag: texts for flag, texts in own.items() if texts}
        self._unused -= {(flag, text) for flag, texts in own.items() for text in texts}
        settings = flag_parsing.run_settings({**self._shared, **own})[0]
        tensors = with_onnx_batch_axes(model, tensors, settings)
        inputs = [tensor for tensor in tensors if tensor.mode == "input"]
        sources = sources_for(inputs, each_sample(settings.inputs)[0], settings.sized_shapes())
        given = {key: x.shape for key, x in sources.items() if isinstance(x, SavedArray)}
        given = by_name({**given, **settings.sized_shapes()}, [tensor.name for tensor in inputs])
        examples = examples_for(model, inputs, given, settings.sizes())
        sizes = {key: span[1] for key, span in examples.spans.items()}
        left_to_be_1 = [key for key in examples.batches if sizes[key] == 1]
        examples = examples.with_fixed(dict.fromkeys(left_to_be_1, 1))
        sizes = {key: size for key, size in sizes.items() if key not in left_to_be_1}
        guesses = [*sizes, *examples.values]
        if guesses and not settings.generates:
            self.guessed.append(name)
            yield f"# Only examples: the sizes of {', '.join(map(_quoted, guesses))}."
            shapes_flag, dim_flag, _ = _OF_A_MODEL
            for key, size in sizes.items():
                own.setdefault(dim_flag, []).append(f"{key}={size}")
            if shapes := examples.shapes_flag():
                own.setdefault(shapes_flag, []).append(shapes)
        if left_to_be_1 and not (settings.largest_batch or settings.load.is_open):
            yield "batch = 1"
        yield from self._keys(own)


def _fits(flag: Flag, text: str, tensors: Sequence[Tensor]) -> bool:
    texts = with_names([text]) if flag.field == "inputs" else [text]
    narrowing = Narrowing(flag_parsing.run_settings({flag: texts})[0], "model")
    narrowing.values_for(tensors)
    try:
        narrowing.check()
    except InputError:
        return False
    return True


def _files(folder: Path) -> Iterator[Path]:
    """At any depth, without those that are hidden."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list the folder {error.filename}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = (name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _quoted(text: str) -> str:
    """TOML has JSON's escapes, and also needs one for DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
