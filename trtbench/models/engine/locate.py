"""Finding the plan in whatever a user brings, with no GPU and no TensorRT."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError, suggest
from trtbench.files.user_code import is_function
from trtbench.models.genai import is_tensorrt_llm, needs_its_runtime
from trtbench.models.pipeline import is_pipeline
from trtbench.spec.plan import Plan
from trtbench.units import format_bytes, plural

from .header import MAGICS, SHORTEST_HEADER, declared_size, parse_header
from .wrappers import archive, deepstream, inferserver, lookalikes, onnxruntime, torch_tensorrt, triton, ultralytics
from .wrappers.extent import COPY_AGAIN, DOWNLOAD_FAILED, LARGEST_CONFIG, Candidate, Extent, cut_short, read_config

_HEAD = 4096  # the first bytes of a file, by which its kind is told
_MOST_LISTED = 40


def locate(path: Path, pick: str | None, scratch: Path) -> Plan:
    """The plan in the file or folder `path`; `pick` chooses among several, by name or index.

    A plan is left where it is unless it has to be decoded. It then goes to a new file in the
    folder `scratch`, which the caller removes.
    """
    with _reading(path):
        return _locate(path, pick, scratch)


def bare_plan(path: Path) -> Plan | None:
    """What `locate` gives for a file that is a plan and no more, which needs no scratch folder."""
    with _reading(path):
        file = Extent.of_file(path) if os.path.isfile(path) else None
        return _from_engine_file(file) if file and file.read(0, 4) in MAGICS else None


def files_behind(path: Path) -> Iterator[Path]:
    """The plans and the other configs that a folder or a config leads to."""
    with _reading(path):
        _, candidates = _configured(path) or ("", [])
    for candidate in candidates:
        yield from candidate.configs
        if isinstance(candidate.content, Path):
            yield candidate.content


def is_onnx_model(path: Path) -> bool:
    """Whether `path` is a sound ONNX model that has to be built, whatever it is named."""
    if os.path.isdir(path):
        return False
    with _reading(path):
        file = Extent.of_file(path)
        if _is_engine(file.read(0, _HEAD)):
            return False
        try:
            model = onnxruntime.read_model(file)
        except InputError:
            return False  # damaged, as `locate` will say
    return model is not None and not model.contexts


def _locate(path: Path, pick: str | None, scratch: Path) -> Plan:
    def unwrap(wrapper: str, candidates: Sequence[Candidate]) -> Plan:
        return _unwrap(path, wrapper, _choose(path, candidates, pick), scratch)

    if is_function(path):
        raise InputError(
            f"{path} is a PyTorch module, and this takes a file.",
            "`trtbench build` writes its engine and, with --save-onnx, its ONNX model.",
        )
    if is_pipeline(path):
        raise InputError(f"{path} is a pipeline or a suite, not one model.", "Name one of the models in it.")
    if configured := _configured(path):
        return unwrap(*configured)
    file = Extent.of_file(path)
    head = file.read(0, _HEAD)
    if head.startswith(archive.MAGIC):
        return _from_archive(file, pick, scratch)
    model = None if _is_engine(head) else onnxruntime.read_model(file)
    if model:
        if not model.contexts:
            raise lookalikes.not_an_engine(
                path, "an ONNX model", "Make an engine of it with `trtbench build`, or time it with `trtbench run`."
            )
        return unwrap("onnxruntime", onnxruntime.find(path, model))
    plan = _from_engine_file(file)
    if pick is not None:
        raise InputError(f"{path} holds one plan, so there is nothing to pick.", "Leave out --pick.")
    return plan


def _configured(path: Path) -> tuple[str, list[Candidate]] | None:
    """The tool and the plans of a folder or a config."""
    if os.path.isdir(path):
        if is_tensorrt_llm(path):
            raise needs_its_runtime(path)
        return "triton", triton.find(path)
    file = Extent.of_file(path)
    if file.size <= LARGEST_CONFIG and lookalikes.as_text(file.read(0, _HEAD)):
        text = read_config(path)
        if inferserver.matches(text):
            return "deepstream", inferserver.find(path)
        if triton.matches(path, text):
            return "triton", triton.find_by_config(path)
        if deepstream.matches(text):
            return "deepstream", deepstream.find(path)
    return None


def _is_engine(head: bytes) -> bool:
    return head.startswith(MAGICS) or ultralytics.matches(head)


def _from_engine_file(file: Extent) -> Plan:
    """The plan in a file that should hold one, bare or behind Ultralytics' metadata."""
    path = file.path
    head = file.read(0, _HEAD)
    if re.fullmatch(r"\.rank\d+", path.suffix):
        raise InputError(
            f"{path} is only one rank of a multi-device engine.",
            "--ranks loads the same plan on every rank. Build such a plan, or one for one GPU.",
        )
    if ultralytics.matches(head):
        extent, metadata = ultralytics.split(file)
        plan = _checked(path, extent, f"The plan in {path}")
        return replace(plan, wrapper="ultralytics", metadata=metadata)
    if not head.startswith(MAGICS):
        if error := lookalikes.explain(path, head):
            raise error
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is damaged, or is not an ONNX model.", COPY_AGAIN)
    return _checked(path, file, str(path))


def _from_archive(file: Extent, pick: str | None, scratch: Path) -> Plan:
    with tempfile.TemporaryDirectory(dir=scratch) as unpacked:
        contents = archive.Archive(file, Path(unpacked))
        if not torch_tensorrt.matches(contents.names()):
            raise lookalikes.not_an_engine(file.path, "a zip archive", lookalikes.UNPACK)
        chosen = _choose(file.path, torch_tensorrt.find(contents), pick)
        return _unwrap(file.path, "torch-tensorrt", chosen, scratch)


def _unwrap(source: Path, wrapper: str, chosen: Candidate, scratch: Path) -> Plan:
    content = chosen.content
    subject = f"The plan in {source}"
    if isinstance(content, InputError):
        raise content
    if isinstance(content, Extent):
        extent = torch_tensorrt.decode(content, scratch, subject) if chosen.base64 else content
        plan = _checked(source, extent, subject)
    elif os.path.exists(content):
        plan = _from_engine_file(Extent.of_file(content))
    else:
        raise InputError(
            f"{source} keeps its plan in {content}, which does not exist.", "Copy that file along with the model."
        )
    metadata = plan.metadata | chosen.metadata
    return replace(plan, source=str(source), wrapper=wrapper, metadata=metadata)


def _checked(source: Path, extent: Extent, subject: str) -> Plan:
    """The plan in `extent`, unless its own header shows that it is not whole and unchanged."""
    head = extent.read(0, _HEAD)
    header = parse_header(head)
    declared = declared_size(head)
    if declared is None and not re.search(rb"(?<!\r)\n", head):
        # A text-mode copy puts CR before every LF, which moves the header's own fields.
        declared = declared_size(head.replace(b"\r\n", b"\n"))
    if declared is not None and declared < extent.size:
        raise InputError(
            f"{subject} is {plural(extent.size - declared, 'byte')} longer than its header says, "
            "as after a text-mode copy.",
            COPY_AGAIN,
        )
    if declared is not None and declared > extent.size:
        raise cut_short(subject, declared - extent.size)
    if extent.size < SHORTEST_HEADER and any(magic.startswith(head[:4]) for magic in MAGICS):
        raise InputError(
            f"{subject} is cut short: it ends after {plural(extent.size, 'byte')}.", f"{DOWNLOAD_FAILED} {COPY_AGAIN}"
        )
    return Plan(
        source=str(source), path=str(extent.path.absolute()), offset=extent.offset, size=extent.size, header=header
    )


def _choose(source: Path, plans: Sequence[Candidate], pick: str | None) -> Candidate:
    """The only plan, or the one that `pick` names by its index from 1 or else by its name."""
    if pick is None:
        if len(plans) == 1:
            return plans[0]
        raise InputError(
            f"{source} holds {plural(len(plans), 'plan')}:\n{_listing(plans)}", "Choose one with --pick NAME_OR_INDEX."
        )
    for index, plan in enumerate(plans, 1):
        if str(index) == pick:
            return plan
    named = [plan for plan in plans if plan.name == pick]
    if len(named) == 1:
        return named[0]
    if not named and not pick.isdecimal():
        remedy = suggest(pick, (plan.name for plan in plans))
    elif len(plans) > 1:
        remedy = f"Give --pick an index from 1 to {len(plans)}."
    else:
        remedy = "Leave out --pick."
    problem = f"{len(named)} plans named" if named else "no plan"
    raise InputError(f"{source} holds {problem} '{pick}'. It holds:\n{_listing(plans)}", remedy)


def _listing(plans: Sequence[Candidate]) -> str:
    shown = plans[:_MOST_LISTED]
    width = max(len(plan.name) for plan in shown)
    lines = [f"  {index:>2}  {plan.name:<{width}}  {_size(plan)}" for index, plan in enumerate(shown, 1)]
    if len(plans) > len(shown):
        lines.append(f"  and {len(plans) - len(shown):,} more")
    return "\n".join(lines)


def _size(plan: Candidate) -> str:
    content = plan.content
    if isinstance(content, InputError):
        return "missing"
    if isinstance(content, Path):
        return format_bytes(content.stat().st_size) if os.path.exists(content) else "missing"
    return format_bytes(torch_tensorrt.decoded_size(content) if plan.base64 else content.size)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None
