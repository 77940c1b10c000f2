"""Files that people take for engines, each with what it really is and what to do."""

import codecs
import re
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files.disk import decode_text
from trtbench.units import format_bytes

from .extent import printable

UNPACK = "Unpack it, and name the engine inside."
_EXPORT = "Export the model to ONNX, then give that file to `trtbench run` or `trtbench build`."
THREE_LINES = """Write a function that makes the module, and name it as model.py:make:
    def make():
        model = MyNet(); model.load_state_dict(torch.load("weights.pt"))
        return model, (torch.randn(1, 3, 224, 224),)"""
_DIRECT_LINK = "If it was saved in the model's place, fetch the model from its direct link."
_NAME_A_MODEL = "Name an engine, an ONNX model, or a config of Triton or DeepStream."

_SIGNATURES = (
    (rb"GGUF", "a GGUF model", _EXPORT),
    (rb'(?s).{4}\x00{4}\{["} ]', "a safetensors file of weights", _EXPORT),
    (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT),
    (rb"(?s).{4}TFL3", "a TensorFlow Lite model", _EXPORT),
    (rb"(?s).{4}ET\d\d", "an ExecuTorch program", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", "Give tensors with --input."),
    (rb"PK\x05\x06", "an empty zip archive", None),
    (rb"\x1f\x8b\x08", "a gzip archive", UNPACK),
    (rb"BZh\d1AY", "a bzip2 archive", UNPACK),
    (rb"\xfd7zXZ\x00", "an xz archive", UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard archive", UNPACK),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", UNPACK),
    (rb"(?s).{257}ustar", "a tar archive", UNPACK),
    (rb"\x7fELF", "a program or a shared library", "Load a plugin library with --plugin."),
)
_PICKLE = re.compile(rb"\x80[\x02-\x05][\x8a\x95c}\](]")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def explain(path: Path, head: bytes) -> InputError | None:
    """Why a file that begins with `head` cannot be a plan, or None where it might be one."""
    if not head:
        return InputError(f"{path} is empty.", "The build or the copy failed: make it again.")
    if path.suffix == ".py":
        return InputError(f"{path} needs the name of a function, as in {path}:make.", THREE_LINES)
    for signature, kind, remedy in _SIGNATURES:
        if re.match(signature, head):
            return not_an_engine(path, kind, remedy)
    text = as_text(head)
    if _PICKLE.match(head) or (text is None and if_pickle(path)):
        return checkpoint_error(path, head)
    return None if text is None else _explain_text(path, text.strip())


def not_an_engine(path: Path, kind: str, remedy: str | None) -> InputError:
    return InputError(f"{path} is {kind}, not a TensorRT engine.", remedy)


def checkpoint_error(path: Path, pickle_head: bytes) -> InputError:
    if b"engine" in pickle_head and b"bytearray" in pickle_head:
        return not_an_engine(
            path,
            "a torch2trt state dict",
            "If you trust it, save its engine with PyTorch: "
            "open('model.engine', 'wb').write(torch.load(PATH)['engine']).",
        )
    remedy = f"Loading a pickle can run code, so trtbench never does. {THREE_LINES}"
    return not_an_engine(path, "a PyTorch checkpoint or another pickle", remedy)


def if_pickle(path: Path) -> str:
    """More lines for a remedy, if the file is named as PyTorch's are."""
    return f"\n{THREE_LINES}" if path.suffix.lower() in (".pt", ".pth", ".pt2") else ""


def as_text(head: bytes) -> str | None:
    """The start of a file as text, or None if it is binary."""
    marked = head.startswith(_BYTE_ORDER_MARKS)
    text = decode_text(head) if marked else head.decode("utf-8-sig", "replace")
    odd = sum(char == "\ufffd" or not (char.isprintable() or char in "\t\r\n\x1b") for char in text)
    return text if "\0" not in text and odd * 50 <= len(text) else None


def _explain_text(path: Path, text: str) -> InputError:
    if text.startswith("version https://git-lfs."):
        size = re.search(r"^size (\d{1,18})\s*$", text, re.MULTILINE)
        target = f" to a file of {format_bytes(int(size[1]))}" if size else ""
        return not_an_engine(path, f"a Git LFS pointer{target}", "Run `git lfs pull` in its repository.")
    if re.match(r"<(!doctype html|html|head|body)", text, re.IGNORECASE):
        return not_an_engine(path, "an HTML page", _DIRECT_LINK)
    if re.match(r'\{\s*["}]|\[\s*[\[{"\]]', text):
        return not_an_engine(path, "a JSON file", "To read a stored result, use `trtbench show`.")
    first_line = printable(" ".join(text.partition("\n")[0].split())[:60].encode())
    return not_an_engine(path, f"text that begins '{first_line}'", _NAME_A_MODEL)
