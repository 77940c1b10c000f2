"""The configs of DeepStream's nvinferserver, which name a model in a Triton repository.

The fields are those of DeepStream's nvdsinferserver_config.proto.
"""

import os
import re
from pathlib import Path

from trtbench.errors import InputError

from . import text_proto, triton
from .extent import Candidate, folder_of_config, read_config

_INFER_CONFIG = re.compile(r"^[^#\n]*?\binfer_config\s*(?::\s*)?[{<]", re.MULTILINE)
_NAME_IT = "Name the model's folder in the repository, or its plan."


def matches(text: str) -> bool:
    return bool(_INFER_CONFIG.search(text))


def find(config: Path) -> list[Candidate]:
    """The plans of the version that it serves, of which -1 is the latest."""
    backend = text_proto.parse(read_config(config)).message("infer_config").message("backend")
    served = backend.message("triton" if "triton" in backend.messages else "trt_is")
    name = served.value("model_name")
    version = served.value("version") or "-1"
    if not name:
        raise InputError(f"{config} is an nvinferserver config with no model_name.", _NAME_IT)
    if not re.fullmatch(r"-1|[0-9]{1,18}", version):
        raise InputError(f"{config} has the version '{version}'.", "Write a number, or -1.")
    if "grpc" in served.messages:
        url = served.message("grpc").value("url")
        raise InputError(f"{config} sends its requests to a server at '{url}'.", _NAME_IT)
    model = _model_folder(config, name, served.message("model_repo").values.get("root", []))
    return triton.find_version(config, model, None if version == "-1" else int(version))


def _model_folder(config: Path, name: str, roots: list[str]) -> Path:
    if not roots:
        raise InputError(f"{config} is an nvinferserver config with no model_repo root.", _NAME_IT)
    places = []
    for root in roots:
        is_remote = "://" in root
        folder = folder_of_config(config) / root / name
        if not is_remote and os.path.isdir(folder):
            return folder
        places.append(f"{root}, which is not on this machine" if is_remote else str(folder.parent))
    raise InputError(
        f"{config} names the model '{name}', which was not found in {' or '.join(places)}.",
        "Copy the repository there, or name the plan itself.",
    )
