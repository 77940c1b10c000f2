"""The files that ONNX Runtime GenAI and TensorRT-LLM leave beside a model."""

import json
import os
import re
from pathlib import Path
from typing import Any

from trtbench.errors import InputError
from trtbench.files import disk

_SIZE_LIMIT = 4 << 20


def _looked_up(config: Path, *keys: str) -> Any:
    """A nested value of a JSON file, or None. These files only ever add to what is known."""
    if not os.path.isfile(config):
        return None
    try:
        value = json.loads(disk.read_text(config, _SIZE_LIMIT))
        for key in keys:
            value = value[key]
    except (InputError, ValueError, LookupError, TypeError, RecursionError):
        return None
    return value


def sizes(model: Path) -> dict[str, int]:
    """The dimensions that GenAI's config fixes. It names its cache's width, which has one size."""
    width = _looked_up(model.with_name("genai_config.json"), "model", "decoder", "head_size")
    return {"kv_cache_dim": width} if isinstance(width, int) else {}


def is_tensorrt_llm(path: Path) -> bool:
    """Whether it is the folder of a TensorRT-LLM decoder, or one rank's engine in that."""
    is_folder = os.path.isdir(path)
    config = (path if is_folder else path.parent) / "config.json"
    # A BERT that it built lacks this plugin, and needs no runtime of its own.
    layouts = (("build_config", "plugin_config"), ("plugin_config",))
    is_decoder = any(_looked_up(config, *keys, "gpt_attention_plugin") for keys in layouts)
    return is_decoder and (is_folder or bool(re.search(r"rank\d+\.engine$", path.name)))


def needs_its_runtime(source: object) -> InputError:
    return InputError(
        f"{source} was built by TensorRT-LLM, and runs only in that library's own runtime, which "
        "has its plugins and manages its cache.",
        "Time it with trtllm-bench. To time the model here, export it to ONNX.",
    )
