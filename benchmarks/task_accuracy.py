"""`--accuracy` on real models in INT8, beside the same metrics computed here with plain loops."""

import math
import shutil

import numpy as np

_METRICS = {"resnet-18": ("top1", "top5", "cosine"), "minilm": ("cosine",), "detr": ("boxes",)}
_QUICK = ("--provider", "cpu", "--iterations", "1", "--warmup", "0s")


def measure(bench):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    title = "Task metrics of INT8 models against their originals, on the CPU"
    bench.table(title, "What", "Computed apart", "Measured")
    for name, folder in bench.pretrained(_METRICS).items():
        samples, quantised = bench.folder / name, bench.folder / f"{name}-int8.onnx"
        for part in ("seen", "unseen"):
            shutil.copytree(folder / part, samples, dirs_exist_ok=True)
        quantize_dynamic(folder / "model.onnx", quantised, weight_type=QuantType.QUInt8)
        flags, saved = (*_QUICK, "--input", samples), bench.folder / f"{name}.npz"
        bench.run(folder / "model.onnx", *flags, "--save-outputs", saved)
        goals = [f"--accuracy={metric}=0" for metric in _METRICS[name]]
        run = bench.run(quantised, *flags, "--expect", saved, *goals)
        new, reference = _outputs(quantised, samples), _outputs(folder / "model.onnx", samples)
        for result in run["accuracy"]:
            apart = _APART[result["metric"]](new, reference)
            value, (low, high) = result["value"], result["interval"]
            what = f"{name}, `{result['metric']}` on {result['samples']} samples"
            measured = f"{value:.6f} ({low:.4f} to {high:.4f})"
            bench.target(what, f"{apart:.6f}", measured, abs(value - apart) < 1e-6)


def _outputs(model, samples):
    """The outputs of each item of each batch, straight from ONNX Runtime."""
    import onnxruntime

    session, items = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]), []
    for path in sorted(samples.iterdir()):
        outputs = session.run(None, dict(np.load(path)))
        items += zip(*(output.astype(np.float64) for output in outputs), strict=True)
    return items


def _top(count, new, reference):
    hits = 0
    for (ours,), (theirs,) in zip(new, reference, strict=True):
        hits += theirs.argmax() in np.argsort(-ours)[:count]
    return hits / len(new)


def _cosine(new, reference):
    total = 0
    for (ours,), (theirs,) in zip(new, reference, strict=True):
        total += (ours * theirs).sum() / math.sqrt((ours**2).sum() * (theirs**2).sum())
    return total / len(new)


def _detections(logits, boxes):
    """DETR's, as a score, a class and a box."""
    detections = []
    for row, (x, y, width, height) in zip(logits, boxes, strict=True):
        shares = (np.exp(row) / np.exp(row).sum())[:-1]
        if shares.max() >= 0.2:
            box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            detections.append((shares.max(), shares.argmax(), box))
    return detections


def _overlap(first, second):
    width = max(min(first[2], second[2]) - max(first[0], second[0]), 0)
    height = max(min(first[3], second[3]) - max(first[1], second[1]), 0)
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return width * height / (areas - width * height)


def _best_pairing(ours, theirs):
    """The most detections that can have a partner, found by trying every pairing."""
    if not ours:
        return 0
    (score, kind, box), *others = ours
    best = _best_pairing(others, theirs)
    for index, (their_score, their_kind, their_box) in enumerate(theirs):
        if kind == their_kind and _overlap(box, their_box) >= 0.5:
            rest = _best_pairing(others, theirs[:index] + theirs[index + 1 :])
            best = max(best, rest + int(score >= 0.25) + int(their_score >= 0.25))
    return best


def _boxes(new, reference):
    paired = counted = 0
    for our_outputs, their_outputs in zip(new, reference, strict=True):
        ours, theirs = _detections(*our_outputs), _detections(*their_outputs)
        paired += _best_pairing(ours, theirs)
        counted += sum(score >= 0.25 for score, _, _ in ours + theirs)
    return paired / counted


_APART = {
    "top1": lambda *sides: _top(1, *sides),
    "top5": lambda *sides: _top(5, *sides),
    "cosine": _cosine,
    "boxes": _boxes,
}
