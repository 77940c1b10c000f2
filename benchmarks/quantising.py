"""Real models in INT8 on the CPU, judged here on inputs that their builds never saw.

The pictures are crops and flips of scikit-image's, and the sentences are from Python's manual.
"""

import json
import re
from pydoc_data.topics import topics

import numpy as np

from .pretrained import MODELS

_COUNT = 200  # of the samples that a build gets, and again of those that are held out
_BATCH = 8


def _crops(folder, rng):
    paths = sorted(folder.glob("*seen/*.npz"))
    pictures = [np.load(path)["pixel_values"][0] for path in paths]
    for index in range(2 * _COUNT):
        size = rng.integers(150, 225)
        rows, columns = (rng.integers(225 - size) + np.arange(224) * size // 224 for _ in "yx")
        columns = columns[:: rng.choice((1, -1))]
        yield {"pixel_values": pictures[index % len(pictures)][:, rows][:, :, columns]}


def _sentences(folder, rng):
    from huggingface_hub import hf_hub_download

    with open(hf_hub_download(MODELS["minilm"][0], "tokenizer.json"), encoding="utf-8") as file:
        vocabulary = json.load(file)["model"]["vocab"]
    text = " ".join(" ".join(topics.values()).split())
    encoded = []
    for sentence in sorted(set(re.findall(r"(?<=\. )[A-Z][a-z][^.]{20,}\.", text))):
        words = ["[CLS]", *re.findall(r"[a-z\d]+|\S", sentence.lower())[:30], "[SEP]"]
        if all(word in vocabulary for word in words):  # so no word needs to be split
            encoded.append([vocabulary[word] for word in words])
    for index in rng.permutation(len(encoded))[: 2 * _COUNT]:
        ids = encoded[index]
        padded = np.pad(ids, (0, 32 - len(ids)))
        yield {"input_ids": padded, "attention_mask": (padded > 0).astype(np.int64)}


def _same_class(new, original):
    return np.mean(new.argmax(1) == original.argmax(1))


def _cosine(new, original):
    new, original = (side.reshape(len(side), -1).astype(np.float64) for side in (new, original))
    lengths = np.linalg.norm(new, axis=1) * np.linalg.norm(original, axis=1)
    return np.mean((new * original).sum(1) / lengths)


_CASES = {"resnet-18": (_crops, "top1", 0.97, _same_class), "minilm": (_sentences, "cosine", 0.99, _cosine)}


def _outputs(model, batches):
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return np.concatenate([session.run(None, batch)[0] for batch in batches])


def measure(bench):
    bench.table("INT8 on the CPU, on held-out inputs", "What", "Target", "Measured")
    for name, folder in bench.pretrained(_CASES).items():
        make, metric, bound, score = _CASES[name]
        items, batches = list(make(folder, np.random.default_rng(0))), []
        for start in range(0, len(items), _BATCH):
            rows = items[start : start + _BATCH]
            batches.append({key: np.stack([row[key] for row in rows]) for key in rows[0]})
        given, held_out = batches[: len(batches) // 2], batches[len(batches) // 2 :]
        (samples := bench.folder / f"{name}-given").mkdir()
        for index, batch in enumerate(given):
            np.savez(samples / f"{index}.npz", **batch)

        model, built = folder / "model.onnx", bench.folder / f"{name}-built.onnx"
        flags = ("--provider=cpu", "--precision=int8", f"--accuracy={metric}={bound}")
        done = bench.cli("build", model, *flags, "--input", samples, "-o", built)
        new = _outputs(built, held_out)
        value = score(new, _outputs(model, held_out))
        what = f"{name}, `{metric}` on {len(new)} inputs"
        bench.target(what, f"{bound} or more", f"{value:.4f}", value >= bound)
        share = re.search(r"with ([\d.]+%) of the weights", " ".join(done.stdout.split()))[1]
        bench.row("Its weights in INT8", "", share)
        bench.row("Its build", "", f"{done.seconds:.0f} s and {done.peak_bytes >> 20} MiB")
        timing = ("--provider=cpu", "--input", samples / "0.npz", "--iterations=10", "--warmup=0s")
        before, after = (bench.run(path, *timing)["metrics"] for path in (model, built))
        times = (f"{side['latency_ms']['median']:.1f} ms" for side in (before, after))
        bench.row(f"A batch of {_BATCH}, in FP32 and in INT8", "", " and ".join(times))
