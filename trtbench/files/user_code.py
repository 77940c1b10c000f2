"""Functions in the user's own Python files. Only a worker may load one."""

import contextlib
import functools
import importlib.util
import os
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from trtbench.errors import InputError, suggest

_working_folders: dict[Path, str] = {}  # where the code of each file has last left off


def split_function(text: str) -> tuple[str, str | None]:
    """`FILE.py:FUNCTION` as its two parts. Any other text is all path."""
    path, _, function = text.rpartition(":")
    if path.endswith(".py") and function.isidentifier():
        return path, function
    return text, None


def is_function(path: Path) -> bool:
    """Whether it is `FILE.py:FUNCTION`. A file of that name, which a pattern may find, is not."""
    return bool(split_function(str(path))[1]) and not os.path.lexists(path)


def output_stem(model: Path) -> str:
    """What its outputs are called. Two functions of one file must not share theirs."""
    function = split_function(str(model))[1]
    return model.stem if function in (None, "make") else f"{model.stem}-{function}"


def file_of(text: str) -> Path:
    return Path(os.path.expanduser(split_function(text)[0]))


def load_function(text: str, default_name: str = "") -> Callable[..., Any]:
    """Run the file, once in this process, and give its function."""
    path = file_of(text)
    name = split_function(text)[1] or default_name
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    absolute = path.absolute()
    with blaming(path, f"Importing {path}"):
        module = _imported(absolute)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        names = []
        for other_name, value in vars(module).items():
            if callable(value) and getattr(value, "__module__", None) == module.__name__:
                names.append(other_name)
        remedy = suggest(name, names) if names else None
        raise InputError(f"{path} has no function '{name}'.", remedy)
    return function


@functools.cache
def _imported(path: Path) -> ModuleType:
    """It finds the modules beside it, as a script does, but it is not `__main__`."""
    name = f"_user_{zlib.crc32(os.fsencode(path)):x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _forget_namesakes(path.parent)
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    # Cached bytecode would miss an edit that keeps the file's size within the same second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def _forget_namesakes(folder: Path) -> None:
    """Forget the modules beside earlier files, where this folder has its own of those names."""
    others = {file.parent for file in _working_folders} - {folder}
    for name, module in list(sys.modules.items()) if others else ():
        top = name.partition(".")[0]
        if (folder / top).is_dir() or (folder / f"{top}.py").exists():
            origin = getattr(module, "__file__", None) or str(getattr(module, "__path__", ""))
            if any(str(other / top) in origin for other in others):
                del sys.modules[name]


@contextlib.contextmanager
def blaming(path: Path, doing: str) -> Iterator[None]:
    """Turn whatever the code in `path` raises into an InputError with its line.

    Its changes of the working folder hold only for itself.
    """
    path, ours = path.absolute(), os.getcwd()
    os.chdir(_working_folders.get(path, ours))
    try:
        yield
    except (Exception, SystemExit) as error:
        place = ""
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == str(path):
                place = f" at line {frame.lineno} of {path.name}"
        message = f"{doing} raised {type(error).__name__}{place}: {error}"
        raise InputError(message, user_traceback(error)) from None
    finally:
        _working_folders[path] = os.getcwd()
        os.chdir(ours)


def user_traceback(error: BaseException) -> str | None:
    """The last calls that led to an error, without those in trtbench, PyTorch or Python itself."""
    packages = [sys.modules[name] for name in ("trtbench", "torch") if name in sys.modules]
    hidden = [os.path.dirname(package.__file__ or "<") + os.sep for package in packages]
    frames = []
    for frame in traceback.extract_tb(error.__traceback__):
        is_pythons = os.path.dirname(frame.filename) == os.path.dirname(os.__file__)
        if not is_pythons and not frame.filename.startswith(("<", *hidden)):
            frames.append(frame)
    return "".join(traceback.format_list(frames[:4] + frames[4:][-4:])).rstrip() or None
