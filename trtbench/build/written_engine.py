"""What an engine that is written to the user's own file needs, before it is built."""

import os
from dataclasses import replace
from pathlib import Path

from trtbench.errors import InputError
from trtbench.files import disk
from trtbench.files.paths import files_named
from trtbench.files.samples import list_samples, split_input
from trtbench.models.decoder.shapes import decoder_of, looks_like_decoder
from trtbench.models.engine.locate import locate
from trtbench.models.onnx.examples import lengths_for
from trtbench.models.onnx.tensors import onnx_tensors
from trtbench.models.onnx.weights import weight_files
from trtbench.models.source import model_source
from trtbench.spec.settings import RunSettings
from trtbench.spec.warnings import Notice, notice


def check(model: Path, settings: RunSettings, target: Path, save_onnx: Path | None, scratch: Path) -> None:
    """Refuse a model that cannot be built, and a file that cannot or must not be written."""
    if model_source(model).kind != "onnx":
        plan = locate(model, None, scratch)  # which says what else the file is
        what = "an engine already" if plan.header else "not an ONNX model"
        raise InputError(f"{model} is {what}.", "`trtbench build` takes an ONNX model.")
    if os.path.exists(target) and model.samefile(target):
        raise InputError(f"The engine would replace the model {model}.", "Give it another path.")
    written = [target, *map(Path, files_named(settings, "log", "cache"))]
    if settings.provider:
        written.append(Path(f"{target}.data"))
    if save_onnx:
        if os.path.realpath(save_onnx) in map(os.path.realpath, written):
            raise InputError(f"--save-onnx and another flag would both write {save_onnx}.")
        written += [save_onnx, Path(f"{save_onnx}.data")]
    read = [str(model), *files_named(settings, "read")]
    for sample in list_samples(settings.inputs):
        read += [split_input(text)[1] for text in sample.inputs]
    for path in written:
        disk.check_writable(path, read)
        if os.path.isfile(path) and any(map(path.samefile, weight_files(model))):
            raise InputError(f"{path} holds the model's weights.", "Choose another path.")


def with_default_ranges(model: Path, settings: RunSettings) -> tuple[RunSettings, list[Notice]]:
    """A decoder that is given no sizes gets profiles for the usual generations, and a warning."""
    has_lengths = settings.prompt_tokens or settings.new_tokens
    if settings.provider or settings.shapes or has_lengths or any(settings.build.shape_lists):
        return settings, []
    tensors = onnx_tensors(model)
    if not looks_like_decoder(tensors, settings):
        return settings, []
    decoder = decoder_of(tensors, settings)
    batch_name = decoder.batch_name
    if not settings.dims.keys() <= {batch_name, *decoder.names_beside_batch}:
        return settings, []
    most = lengths_for(model, decoder, settings.batch or settings.sizes(2).get(batch_name))
    settings = replace(settings, prompt_tokens=most.prompt, new_tokens=most.new)
    if batch_name and not settings.batch:  # tuned for one sequence
        dims = {batch_name: (1, 1, most.batch), **settings.dims}
        settings = replace(settings, dims=dims)
    else:
        settings = replace(settings, batch=most.batch)
    message = (
        f"This is a decoder, so it has profiles for a batch of up to {most.batch}, prompts of up "
        f"to {most.prompt:,} tokens and {most.new:,} new ones. Set those with --batch, "
        "--prompt-tokens and --new-tokens."
    )
    return settings, [notice("shapes-guessed", message)]
