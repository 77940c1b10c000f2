"""Real models in FP16, on real inputs that their builds did not see."""

import json

import numpy as np
import onnx
import onnxruntime

from trtbench.worker.rewrites import model_file
from trtbench.worker.rewrites.checking.interpreter import Interpreter
from trtbench.worker.rewrites.checking.kernels import Kernels

from . import pretrained

LEAST_COSINE = 0.999
_WITH_SAMPLES = ("flan-t5-small", "whisper-tiny", "minilm", "resnet-50")
_BUILD = """
import dataclasses, json, sys, trtbench
model, folder, shapes, *inputs = sys.argv[1:]
half = trtbench.BuildSettings(precision=("fp16",))
settings = trtbench.RunSettings(build=half, shapes=json.loads(shapes), inputs=inputs, runtime="rtx")
built = trtbench.build(model, settings, output=f"{folder}/16.engine", save_onnx=f"{folder}/16.onnx")
print(json.dumps([dataclasses.asdict(built.conversion), built.check.on]))
"""


def measure(bench):
    columns = ("Built on", "Weights in FP16", "Nodes in FP32", "Least cosine", "Computed by")
    bench.table("Real models in FP16", "Model", *columns)
    for name, folder in bench.pretrained(pretrained.MODELS).items():
        samples = {path.stem: dict(np.load(path)) for path in sorted(folder.glob("unseen/*.npz"))}
        shapes = {key: array.shape for key, array in next(iter(samples.values())).items()}
        for inputs in ([], [folder / "seen"]) if name in _WITH_SAMPLES else ([],):
            arguments = (folder / "model.onnx", bench.folder, json.dumps(shapes), *inputs)
            conversion, on = json.loads(bench.python("-c", _BUILD, *arguments).stdout)
            found = _by_engine(bench, folder) if "gpu" in on else _by_cpu(bench, samples)
            cosine, share = least_cosine(folder, found), conversion["fp16_weights"]
            bench.missed += cosine < LEAST_COSINE or share <= 0.9
            bench.row(
                name,
                f"{len(samples)} samples" if inputs else "generated inputs",
                "**missed:** " * (share <= 0.9) + f"{share:.1%}",
                f"{len(conversion['fp32_nodes'])} of {len(conversion['fp32_nodes']) + conversion['nodes']}",
                "**missed:** " * (cosine < LEAST_COSINE) + f"{cosine:.5f}",
                "the engine" if "gpu" in on else "the CPU",
            )


def _by_engine(bench, folder):
    saved = bench.folder / "outputs.npz"
    flags = ("--input", folder / "unseen", "--iterations", "1", "--warmup", "0s")
    bench.run(bench.folder / "16.engine", *flags, "--save-outputs", saved)
    return dict(np.load(saved))


def _by_cpu(bench, samples):
    onnx.checker.check_model(bench.folder / "16.onnx", full_check=True)
    model = model_file.load(bench.folder / "16.onnx")
    interpreter, found = Interpreter(model, Kernels(model.opset_imports)), {}
    for name, inputs in samples.items():
        found |= {f"{name}/{key}": array for key, array in interpreter.run(inputs).items()}
    return found


def least_cosine(folder, found):
    """Of any output on any unseen sample, against the whole original in ONNX Runtime. NaN is 0."""
    session, cosines = onnxruntime.InferenceSession(folder / "model.onnx"), []
    for path in folder.glob("unseen/*.npz"):
        results = session.run(None, dict(np.load(path)))
        for output, expected in zip(session.get_outputs(), results, strict=True):
            a, b = (x.ravel().astype(float) for x in (found[f"{path.stem}/{output.name}"], expected))
            cosines.append(np.nan_to_num(a @ b / np.linalg.norm(a) / np.linalg.norm(b)))
    return float(min(cosines))
