"""Whether TensorRT-RTX builds real models with the command that `inspect` suggests."""

import shlex

# Optimum's exports, of which the Whisper encoder leaves its channels and its length open.
_PUBLISHED = {
    "Whisper-tiny's encoder": ("Xenova/whisper-tiny", "onnx/encoder_model.onnx"),
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
}
_EXPORTED = ("t5-small", "wav2vec2", "resnet-50", "dinov2", "detr")


def measure(bench):
    from huggingface_hub import hf_hub_download

    models = {name: hf_hub_download(*place) for name, place in _PUBLISHED.items()}
    for name, folder in bench.pretrained(_EXPORTED).items():
        models[name] = folder / "model.onnx"
    bench.table("The command that `inspect` suggests", "Model", "Its flags", "Measured")
    engine = bench.folder / "suggested.engine"
    for name, model in models.items():
        _, *words = shlex.split(bench.json("inspect", model)["build_command"])
        engine.unlink(missing_ok=True)
        done = bench.cli(*words, "--runtime", "rtx", "-o", engine, codes=(0, 2))
        measured = f"built in {done.seconds:.0f} s" if engine.exists() else "it does not build"
        bench.target(name, f"`{shlex.join(words[2:])}`", measured, engine.exists())
