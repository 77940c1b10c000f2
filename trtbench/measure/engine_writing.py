"""Building an engine into a file of the user's."""

import contextlib
import dataclasses
import os
from pathlib import Path

from trtbench.build import built_from
from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.paths import files_named
from trtbench.files.samples import each_sample, split_input
from trtbench.measure.prepared_model import PreparedModel
from trtbench.measure.workspace import Workspace
from trtbench.models.decoder.shapes import decoder_of, looks_like_decoder, usual_ranges
from trtbench.models.engine.locate import is_onnx_model, locate
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.models.onnx.weights import weight_files
from trtbench.spec.description import Tensor
from trtbench.spec.protocol import Build
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice, notice


def build(workspace: Workspace, request: Build) -> PreparedModel:
    model, settings = Path(request.model), request.settings
    if not is_onnx_model(model):
        plan = locate(model, None, workspace.scratch)  # which says what else the file is
        found = "an engine already" if plan.header else "not an ONNX model"
        raise InputError(f"{model} is {found}.", "`trtbench build` takes an ONNX model.")
    _check_destinations(request)
    notices = []
    tensors = onnx_tensors(model) if _says_nothing_of_shapes(settings) else []
    if looks_like_decoder(tensors, settings):
        decoder = decoder_of(tensors, settings)
        if settings.dims.keys() <= {decoder.batch_name, *decoder.names_beside_batch}:
            settings, said = _for_generation(tensors, settings, decoder.batch_name)
            notices.append(said)
    built = workspace.build(dataclasses.replace(request, settings=settings))
    with contextlib.suppress(InputError, OSError):  # the digest reads the engine back
        built_from.remember(built.engine.sha256 or "", model)
    return dataclasses.replace(built, notices=[*notices, *built.notices])


def _check_destinations(request: Build) -> None:
    model, settings = Path(request.model), request.settings
    if os.path.exists(request.target) and model.samefile(request.target):
        raise InputError(f"The engine would replace the model {model}.", "Give it another path.")
    written = [request.target, *files_named(settings, "log", "cache")]
    if saved := request.save_onnx:
        if os.path.realpath(saved) in map(os.path.realpath, filter(None, written)):
            raise InputError(f"--save-onnx and another flag would both write {saved}.")
        written += [saved, f"{saved}.data"]
    samples = [split_input(text)[1] for x in each_sample(settings.inputs) for text in x.inputs]
    for path in map(Path, filter(None, written)):
        disk.check_writable(path, [model, *files_named(settings, "read"), *samples])
        if os.path.isfile(path) and any(map(path.samefile, weight_files(model))):
            raise InputError(f"{path} holds the model's weights.", "Choose another path.")


def _says_nothing_of_shapes(settings: RunSettings) -> bool:
    lengths = settings.prompt_tokens or settings.new_tokens
    return not (settings.shapes or lengths or any(settings.build.shape_lists))


def _for_generation(
    tensors: list[Tensor], settings: RunSettings, batch: str
) -> tuple[RunSettings, Notice]:
    """`batch` is that dimension's name, if it has one."""
    own = usual_ranges(tensors, settings.batch or settings.sizes(2).get(batch), settings)
    message = (
        f"This is a decoder, so it has profiles for a batch of up to {own.batch}, prompts of up to "
        f"{own.prompt:,} tokens and {own.new:,} new ones. Set those with --batch, --prompt-tokens "
        "and --new-tokens."
    )
    settings = dataclasses.replace(settings, prompt_tokens=own.prompt, new_tokens=own.new)
    if not settings.batch and batch:  # tuned for one sequence
        settings = dataclasses.replace(settings, dims={batch: (1, 1, own.batch), **settings.dims})
    else:
        settings = dataclasses.replace(settings, batch=own.batch)
    return settings, notice("shapes-guessed", message)
