"""Reading detections from the outputs of the usual kinds of detector."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from trtbench.errors import InputError
from trtbench.files.dtypes import Array

from .scorer import Arrays, described

LEAST_SCORE = 0.2  # below this, a detection is not read at all
_MOST_DETECTIONS = 1000  # in one image. The surest are kept
_DUPLICATE_OVERLAP = 0.7


@dataclass(frozen=True)
class Detections:
    """What was found in one image, the surest first."""

    corners: Array  # a row of x1, y1, x2, y2 for each
    scores: Array  # from 0 to 1
    classes: Array  # their indices

    @classmethod
    def surest(cls, corners: Array, scores: Array, classes: Array) -> "Detections":
        order = np.argsort(-scores, kind="stable")[:_MOST_DETECTIONS]
        order = order[scores[order] >= LEAST_SCORE]
        return cls(corners[order], scores[order], classes[order])


@dataclass(frozen=True)
class Layout:
    """The way that a model's outputs hold its detections."""

    outputs: tuple[str, ...]  # those that hold them
    description: str  # in words
    read: Callable[..., list[Detections]]  # takes those outputs, and gives each image's


def overlaps(first: Detections, second: Detections) -> Array:
    """The intersection over the union of each pair. It is 0 where their classes differ."""
    ours, theirs = first.corners[:, None], second.corners[None]
    sides = np.minimum(ours[..., 2:], theirs[..., 2:]) - np.maximum(ours[..., :2], theirs[..., :2])
    shared = sides.clip(min=0).prod(-1)
    union = _area(ours) + _area(theirs) - shared
    overlap = np.where((ours == theirs).all(-1), 1.0, shared / np.maximum(union, 1e-30))
    return np.where(first.classes[:, None] == second.classes[None], overlap, 0.0)


def _area(corners: Array) -> Array:
    area: Array = (corners[..., 2:] - corners[..., :2]).clip(min=0).prod(-1)
    return area


def find_layout(reference: Arrays, output: str | None) -> Layout:
    """By the shapes, names and values of one sample's outputs. `output` holds the boxes."""
    names = [output] if output else sorted(reference, key=lambda name: "box" not in name.lower())
    for name in names:
        layout = _separate_layout(name, reference) or _joint_layout(name, reference[name])
        if layout:
            return layout
    raise InputError(
        f"boxes cannot find detections in {described(reference)}.",
        "It reads rows of x1, y1, x2, y2, score and class; separate boxes, scores and labels; "
        "DETR's logits and boxes; and YOLOv8's raw output. For others, write a function.",
    )


def _joint_layout(name: str, array: Array) -> Layout | None:
    if array.ndim in (2, 3) and array.shape[-1] == 6:
        if _are_whole(array[..., 5]) and _are_shares(array[..., 4]):
            return Layout((name,), "rows of x1, y1, x2, y2, score and class", _read_rows)
    elif array.ndim == 3 and 4 < array.shape[1] < array.shape[2] and _are_shares(array[:, 4:]):
        return Layout((name,), "YOLOv8's raw output, less its duplicates", _read_raw_yolo)
    return None


def _separate_layout(name: str, reference: Arrays) -> Layout | None:
    """The output `name` has the boxes, and others have the rest."""
    boxes = reference[name]
    if boxes.ndim not in (2, 3) or boxes.shape[-1] not in (4, 5):
        return None
    others = {other: array for other, array in reference.items() if other != name}
    per_box = [other for other in others if others[other].shape == boxes.shape[:-1]]
    counts = [other for other in others if re.search(r"num|count", other, re.IGNORECASE)]
    per_box = [other for other in per_box if other not in counts]
    labels = [other for other in per_box if _holds_classes(other, others[other])]
    scores = [other for other in per_box if other not in labels]
    if boxes.shape[-1] == 5:
        if len(labels) != 1:
            return None
        return Layout((name, *labels), "corners with scores, and classes", _read_scored_boxes)
    if len(scores) == 1 and len(labels) <= 1 and _are_shares(others[scores[0]]):
        names = (name, *scores, *labels, *(counts[:1] if labels else []))
        return Layout(names, "corners, scores and classes", _read_separate)
    per_class = [other for other in others if others[other].shape[:-1] == boxes.shape[:-1]]
    if len(per_class) > 1:
        per_class = [other for other in per_class if re.search(r"logit|score|label", other, re.I)]
    if len(per_class) != 1 or not boxes.size:
        return None
    are_centres = bool((boxes[..., 2:] < boxes[..., :2]).mean() > 0.1)
    activation, background = _scoring(others[per_class[0]])
    description = f"{'centres and sizes' if are_centres else 'corners'}, with {activation}"
    if background is not None:
        description += f" and class {background} for no object"
    read = partial(_read_queries, are_centres, activation, background)
    return Layout((name, *per_class), description, read)


def _holds_classes(name: str, array: Array) -> bool:
    if re.search(r"score|conf|prob", name, re.IGNORECASE):
        return False
    return array.dtype.kind in "iu" or bool(re.search(r"label|class", name, re.IGNORECASE))


def _are_whole(values: Array) -> bool:
    return bool((values == values.round()).all())


def _are_shares(values: Array) -> bool:
    """Padding may have a score of -1."""
    return bool((((values >= 0) & (values <= 1.001)) | (values == -1)).all())


def _scoring(logits: Array) -> tuple[str, int | None]:
    """What makes scores of them, and the class that means "no object", if one does.

    That is DETR's last and SSD's first, and it wins most queries. DETR's successors have none.
    """
    rows = logits.reshape(-1, logits.shape[-1]).astype(np.float64)
    count = rows.shape[1]
    winner = int(np.bincount(rows.argmax(1)).argmax())
    background = winner if count > 1 and winner in (0, count - 1) else None
    if _are_shares(rows):
        return "probabilities", background if np.allclose(rows.sum(1), 1, atol=0.01) else None
    if background is not None:
        is_sure = np.median(_softmax(rows)[:, background]) > 0.5
        if (background >= 10 and is_sure) or np.median(rows[:, background]) > 0:
            return "a softmax", background
    return "a sigmoid", None


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _batched(array: Array, rank: int) -> Array:
    """In float64, with an axis for the images if it had none."""
    array = array.astype(np.float64)
    return array if array.ndim == rank else array[None]


def _from_centres(boxes: Array) -> Array:
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centres - halves, centres + halves], -1)


def _read_separate(
    boxes: Array, scores: Array, classes: Array | None = None, counts: Array | None = None
) -> list[Detections]:
    """Rows past an image's count hold whatever was in the buffer."""
    boxes, scores = _batched(boxes, 3), _batched(scores, 2)
    classes = np.zeros(scores.shape) if classes is None else _batched(classes, 2)
    if counts is not None:
        scores = np.where(np.arange(scores.shape[1]) < counts.reshape(-1, 1), scores, 0)
    return [Detections.surest(*image) for image in zip(boxes, scores, classes, strict=True)]


def _read_rows(rows: Array) -> list[Detections]:
    return _read_separate(rows[..., :4], rows[..., 4], rows[..., 5].round())


def _read_scored_boxes(boxes: Array, classes: Array) -> list[Detections]:
    return _read_separate(boxes[..., :4], boxes[..., 4], classes)


def _read_queries(
    are_centres: bool, activation: str, background: int | None, boxes: Array, logits: Array
) -> list[Detections]:
    boxes, scores = _batched(boxes, 3), _batched(logits, 3)
    if activation == "a softmax":
        scores = _softmax(scores)
    elif activation == "a sigmoid":
        scores = (1 + np.tanh(scores / 2)) / 2
    if background is not None:
        scores[..., background] = 0
    corners = _from_centres(boxes) if are_centres else boxes
    return _read_separate(corners, scores.max(-1), scores.argmax(-1))


def _read_raw_yolo(output: Array) -> list[Detections]:
    rows = output.transpose(0, 2, 1)
    images = _read_queries(True, "probabilities", None, rows[..., :4], rows[..., 4:])
    return [_without_duplicates(image) for image in images]


def _without_duplicates(image: Detections) -> Detections:
    """Non-maximum suppression, class by class."""
    is_duplicate = overlaps(image, image) > _DUPLICATE_OVERLAP
    kept: list[int] = []
    for index in range(len(image.scores)):
        if not is_duplicate[index, kept].any():
            kept.append(index)
    return Detections(image.corners[kept], image.scores[kept], image.classes[kept])
