import json
import re

import numpy as np
import onnx
import onnxruntime

from benchmarks.pretrained import SENTENCES
from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import Kernels

MINILM = "Xenova/all-MiniLM-L6-v2"


def test_minilm_is_right_on_padded_sentences_that_its_build_did_not_see(host):
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(MINILM, "onnx/model.onnx")
    flags = ("--precision=fp16", "--shapes=4x32", "--save-onnx", "half.onnx")
    said = host.cli("build", path, "-o", "m.engine", *flags).stdout
    assert "100.0% of the weights are in FP16" in said
    onnx.checker.check_model(host.folder / "half.onnx", full_check=True)
    with open(hf_hub_download(MINILM, "tokenizer.json"), encoding="utf-8") as file:
        vocabulary = json.load(file)["model"]["vocab"]
    ids = np.zeros((4, 32), np.int64)
    for row, sentence in zip(ids, SENTENCES, strict=False):
        words = ["[CLS]", *re.findall(r"\w+|\S", sentence.lower()), "[SEP]"]
        row[: len(words)] = [vocabulary.get(word, vocabulary["[UNK]"]) for word in words]
    mask = np.int64(ids > 0)
    mask[3] = 0  # a row that only fills the batch
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    half = model_file.load(host.folder / "half.onnx")
    (found,) = Interpreter(half, Kernels(half.opset_imports)).run(inputs).values()
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    errors = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert 1e-4 < errors.max() < 0.02
