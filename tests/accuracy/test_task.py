import numpy as np
import pytest

from trtbench import InputError, RunSettings
from trtbench.accuracy.task import judge


def judged(goal, new, reference, **settings):
    """The results for one sample. A lone array is the output `y`."""
    sides = [side if isinstance(side, dict) else {"y": side} for side in (new, reference)]
    return judge(RunSettings(accuracy=[goal], **settings), [("", *sides)])


def one_hot(classes, count=10):
    return np.eye(count, dtype=np.float32)[classes]


def test_top1_has_wilsons_interval_and_the_worst_samples():
    (result,) = judged("top1=0.9", one_hot([0] * 19 + [1]), one_hot([0] * 20))
    assert (result.value, result.passed, result.worst_samples) == (0.95, True, ["[19]"])
    assert result.interval == pytest.approx((0.7639, 0.9911), abs=1e-4)  # Wilson's, for 19 of 20


def test_an_unknown_output_is_refused():
    with pytest.raises(InputError, match="Did you mean 'logits'"):
        judged("top1@logit=0.9", {"logits": one_hot([0])}, {"logits": one_hot([0])})


def test_a_batch_scores_as_its_items_do_alone():
    rng = np.random.default_rng(0)
    reference = rng.normal(size=(6, 5, 8)) * np.logspace(0, 3, 6)[:, None, None]
    new = reference + rng.normal(size=reference.shape)
    settings = RunSettings(accuracy=["cosine=0.9", "top1=0.9", "top5=0.9"])
    alone = [(str(i), {"y": new[i : i + 1]}, {"y": reference[i : i + 1]}) for i in range(6)]
    apart = judge(settings, iter(alone))
    together = judge(settings, [("", {"y": new}, {"y": reference})])
    assert [(r.value, r.interval) for r in apart] == [(r.value, r.interval) for r in together]
    cosines = (new * reference).sum((1, 2)) / np.sqrt((new**2).sum((1, 2)))
    cosines /= np.sqrt((reference**2).sum((1, 2)))
    assert list(apart[0].scores.values()) == pytest.approx(cosines)
    half = 2.570582 * cosines.std(ddof=1) / 6**0.5  # Student's t for five degrees
    assert apart[0].interval[0] == pytest.approx(cosines.mean() - half)
    assert apart[1].value == pytest.approx((new.argmax(-1) == reference.argmax(-1)).mean())


def test_the_samples_that_it_asks_for_settle_a_close_call():
    def with_one_miss_in_20(count):
        return judged("top1=0.9", one_hot(([0] * 19 + [1]) * count), one_hot([0] * 20 * count))[0]

    needed = 20 + with_one_miss_in_20(1).more_samples
    assert with_one_miss_in_20(needed // 20).is_close_call
    settled = with_one_miss_in_20(needed // 20 + 1)
    assert (settled.is_close_call, settled.more_samples) == (False, None)


def test_the_interval_covers_the_truth_where_tokens_go_wrong_together():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        misses = rng.random((30, 20)) < rng.beta(1, 9, (30, 1))
        (result,) = judged("top1=0.5", misses.astype(int), np.zeros((30, 20), int))
        covered += result.interval[0] <= 0.9 <= result.interval[1]
    assert covered >= 184


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_fails_in_an_output_that_no_metric_reads(bad):
    reference = {"logits": one_hot([1]), "state": np.ones(3)}
    (result,) = judged("top1=0", reference | {"state": np.array([1, bad, 1])}, reference)
    assert (result.passed, result.value) == (False, None)
    assert "'state'" in result.problem


def test_nan_in_the_reference_fails_too():
    (result,) = judged("cosine=0.5", np.ones((1, 3)), np.array([[1, 1, np.nan]]))
    assert (result.passed, result.value) == (False, None)


def test_faults_that_a_careless_metric_would_pass():
    assert judged("top5=0.5", np.zeros((4, 10)), one_hot([9, 8, 7, 0]))[0].value == 0.25
    masked = np.array([[1.0, 0, -1e9, -np.inf]])
    assert judged("cosine=0.9", masked[:, [1, 0, 2, 3]], masked)[0].value == 0
    assert "shape" in judged("top1=0", one_hot([1]), one_hot([1, 1]))[0].problem
    both = {"a": one_hot([1]), "b": one_hot([1])}
    assert "missing" in judged("cosine@a=0", {"a": both["a"]}, both)[0].problem


@pytest.mark.parametrize("axes", [(0, 3, 1, 2), (0, 1, 2, 3)])
def test_an_image_s_classes_may_come_first_or_last(axes):
    classes = np.zeros((1, 4, 4), int)
    changed = classes.copy()
    changed[0, 0] = 7
    (result,) = judged("top1=0", one_hot(changed).transpose(axes), one_hot(classes).transpose(axes))
    assert result.value == 0.75


@pytest.mark.parametrize("shape", [(1, 5, 100), (1, 5, 16384), (1, 150, 16, 32), (1, 9, 8, 7)])
def test_a_bias_on_the_classes_is_seen_whichever_axis_holds_them(shape):
    scores = np.random.default_rng(0).normal(size=shape)
    biased = scores.copy()
    biased[:, 2] += 5
    assert not judged("top1=0.9", biased, scores)[0].passed
    share = (scores.argmax(1) == biased.argmax(1)).mean()
    assert judged("top1:1=0.9", biased, scores)[0].value == pytest.approx(share)
    assert judged("top1=0.9", scores + 0.001 * biased[..., ::-1], scores)[0].passed


def test_floats_may_be_classes_and_bytes_may_be_scores():
    assert judged("top1=0", np.array([[[2.0, 2, 0, 1]]]), np.array([[[2.0, 2, 1, 0]]]))[0].value == 0.5
    assert judged("top1=0", {"logits": np.int8([[1, 9]])}, {"logits": np.int8([[2, 8]])})[0].value == 1


@pytest.mark.parametrize(
    "goal, outputs, said",
    [
        ("top5=0.9", {"y": np.ones((2, 5))}, "more than 5 classes"),
        ("top1=0.9", {"y": np.ones((2, 1))}, "more than 1 class"),
        ("top1=0.9", {"a": np.ones((2, 5)), "b": np.ones((2, 5))}, "top1@a=0.99"),
        ("cosine=0.9", {"y": np.ones((1, 1))}, "several floats"),
        ("boxes=0.9", {"y": np.full((1, 9, 6), 0.5)}, "cannot find detections"),
        ("boxes=0.9", {"y": np.array([[50, 50, 9, 9, 0.9, 1]])}, "end before they start"),
        ("top1:2=0.9", {"y": np.ones((2, 5))}, "no axis 2"),
        ("top1=99", {}, "0.99 or 99%"),
        ("top1", {}, "not a metric with a bound"),
        ("top1=nan", {}, "finite"),
        ("cosin=0.9", {}, "Did you mean 'cosine'"),
        ("my.py=0.9", {}, "names no function"),
    ],
)
def test_a_metric_that_could_judge_nothing_is_refused(goal, outputs, said):
    with pytest.raises(InputError, match=said):
        judged(goal, outputs, outputs)


ROWS = np.array([[0, 0, 10, 10, 0.9, 1], [20, 20, 40, 30, 0.8, 2], [50, 50, 60, 70, 0.6, 1]])


def queries(rows, background):
    """Centres and sizes, and each class's share, for 30 queries of which the rest are empty."""
    boxes, shares = np.full((30, 4), (90.0, 90, 2, 2)), np.full((30, 4 + background), 1e-4)
    boxes[: len(rows)] = np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]])
    shares[np.arange(len(rows)), rows[:, 5].astype(int)] = rows[:, 4]
    if background:
        shares[:, -1] = 1 - shares.sum(1)
    return boxes[None], shares[None]


def as_detr(rows):
    boxes, shares = queries(rows, background=True)
    return {"logits": np.log(shares) + 5, "pred_boxes": boxes / 100}


def as_ssd(rows):
    boxes, shares = queries(rows, background=True)
    return {"scores": np.roll(shares, 1, -1), "boxes": boxes}


def as_rf_detr(rows):
    boxes, shares = queries(rows, background=False)
    return {"dets": boxes / 100, "labels": np.log(shares / (1 - shares))}


def as_raw_yolo(rows):
    duplicates = rows[:1] * [1, 1, 1, 1, 0.9, 1]
    anchors = np.concatenate(queries(np.vstack([rows, duplicates]), background=False), -1)
    return {"output0": anchors.transpose(0, 2, 1)}


def as_efficient_nms(rows):
    stale = np.vstack([rows, ROWS])[None]
    parts = {"det_boxes": stale[..., :4], "det_scores": stale[..., 4]}
    return {"num_dets": np.array([[len(rows)]]), **parts, "det_classes": np.int32(stale[..., 5])}


LAYOUTS = [
    *(as_detr, as_ssd, as_rf_detr, as_raw_yolo, as_efficient_nms),
    lambda rows: {"y": rows},
    lambda rows: {"y": np.vstack([rows, np.zeros((5, 6))])[None]},
    lambda rows: {"boxes": rows[:, :4], "labels": np.int64(rows[:, 5]), "scores": rows[:, 4]},
    lambda rows: {"dets": rows[None, :, :5], "labels": np.int64(rows[None, :, 5])},
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_pair_off_by_class_and_overlap_in_any_layout(layout):
    def value(new, reference=ROWS):
        return judged("boxes=0.9", layout(new), layout(reference))[0].value

    assert value(ROWS[::-1] + np.array([1, 0, 1, 0, -0.1, 0])) == 1
    assert value(ROWS[:2]) == value(ROWS, ROWS[:2]) == 0.8
    assert value(ROWS + np.array([0, 0, 0, 0, 0, 1])) == 0
    assert value(ROWS + np.array([9, 0, 9, 0, 0, 0])) == 0
    assert value(ROWS[:0]) == value(ROWS, ROWS[:0]) == 0
    (nothing,) = judged("boxes=0", layout(ROWS[:0]), layout(ROWS[:0]))
    assert not nothing.passed
    assert "neither side detects" in nothing.problem


def test_a_last_class_that_leads_weakly_is_no_background():
    logits = np.full((1, 30, 80), -5.0)
    logits[..., -1] = -4
    logits[0, 0, 1] = 3
    seen = logits.copy()
    seen[0, 1, -1] = 3
    boxes = {"pred_boxes": queries(ROWS, False)[0] / 100}
    assert not judged("boxes=0.9", {"logits": logits, **boxes}, {"logits": seen, **boxes})[0].passed


def test_a_box_has_one_partner_which_may_be_just_under_the_line():
    assert judged("boxes=0", ROWS[[0, 0]], ROWS[:1])[0].value == pytest.approx(2 / 3)
    faint = [np.array([[0, 0, 9, 9, score, 1]]) for score in (0.251, 0.249, 0.1)]
    assert [judged("boxes=0", side, faint[0])[0].value for side in faint] == [1, 1, 0]


def test_a_crowd_gets_the_best_pairing_as_scipy_finds_it():
    from scipy.optimize import linear_sum_assignment

    rng = np.random.default_rng(0)
    for _ in range(50):
        lefts, scores = rng.uniform(0, 30, (2, 12)), rng.choice([0.22, 0.9, 0.9], (2, 12))
        zeros = np.zeros((2, 12))
        new, reference = np.stack([lefts, zeros, lefts + 9, zeros + 1, scores, zeros], -1)
        counts = np.int64(scores > 0.25)
        worth = (abs(lefts[0][:, None] - lefts[1]) <= 3) * (counts[0][:, None] + counts[1])
        best = worth[linear_sum_assignment(worth, maximize=True)].sum()
        assert judged("boxes=0", new, reference)[0].value == pytest.approx(best / counts.sum())


def labelled(folder, goal, labels, new, reference):
    """The result for a folder of samples named img1, img2 and img10."""
    names = ("img1", "img2", "img10")
    for name, output in zip(names, reference, strict=True):
        np.save(folder / f"{name}.npy", np.zeros((len(output), 3)))
    path = folder / "labels.dat"
    with path.open("wb") as file:
        file.write(labels) if isinstance(labels, bytes) else np.save(file, labels)
    settings = RunSettings(accuracy=[goal], labels=path, inputs=[str(folder)])
    sides = ([{"y": output} for output in side] for side in (new, reference))
    return judge(settings, zip(names, *sides, strict=True))[0]


CHOICES = one_hot([[3], [0], [0]]), one_hot([[3], [4], [0]])


@pytest.mark.parametrize(
    "labels",
    [
        np.array([3, 4, 5]),
        np.array([[3.0], [4], [5]]),
        b"3\n4\n\n5\n",
        b"3, 4, 5",
        "\ufeffLabel\r\n3\r\n4\r\n5\r\n".encode("utf-16-le"),
        b"\xef\xbb\xbfFile;Label\r\nimg10.npy;5\r\nimg2.npy;4\r\nimg1.npy;3\r\n;\r\nother;1\r\n",
        b"val/img2.JPEG 4\nval/img1.JPEG 3\nval/img10.JPEG 5\n",
        b'label,filename\n5,"img10"\n4,img2\n3,img1\n',
        b",label\n0,3\n1,4\n2,5\n",
        b",label\nimg10,5\nimg1,3\nimg2,4\n",
        b",file,label,split\n0,img10.jpg,5,val\n1,img1.jpg,3,val\n2,img2.jpg,4,val\n",
        b"sep=|\nimg10|5\nimg1|3\nimg2|4\n",
        b"Checked; twice\nYear,2026\n\n,label,file\n,5,img10\n,3,img1\n,4,img2\n",
        b'Labels, of run 3\n\n"3"\n"4"\n"5"\n',
    ],
)
def test_labels_as_users_save_them(tmp_path, labels):
    result = labelled(tmp_path, "top1=0.9", labels, *CHOICES)
    assert (result.new_score, result.reference_score) == pytest.approx((1 / 3, 2 / 3))
    assert (result.value, result.passed, result.worst_samples) == (0.5, False, ["img2"])


@pytest.mark.parametrize(
    "labels, said",
    [
        (b"3\n4\n", "2 labels, for 3 samples"),
        (b"3\n4\n10\n", "label 10, which is no class"),
        (b"cat\ndog\nfox\n", "Line 1 .* not a number"),
        (b"img1,3\nimg2,4\n", "no label for 'img10'"),
        (b"", "has no labels"),
        (b"label\nn/a\n4\n5\n", "Line 2 .* not a number"),
        (b"img1,0,0,9,9,cat\nimg2,0,0,9,9,1\nimg10,0,0,9,9,1\n", "Line 1 .* not a number"),
        (one_hot([3, 4, 5]), "has 10 labels"),
    ],
)
def test_bad_labels_are_refused(tmp_path, labels, said):
    with pytest.raises(InputError, match=said):
        labelled(tmp_path, "top1=0.9", labels, *CHOICES)


def test_labels_for_uneven_batches_for_tokens_and_for_boxes(tmp_path):
    batches = [one_hot([1, 2, 3]), one_hot([4, 5]), one_hot([6])]
    result = labelled(tmp_path, "top1=0.9", np.array([1, 2, 3, 4, 0, 6]), batches, batches)
    assert [name for name, score in result.scores.items() if not score] == ["img2[1]"]
    assert result.interval[0] < result.value == 1  # six samples do not prove the sides alike

    tokens = one_hot([[[1, 2]]] * 3)
    result = labelled(tmp_path, "top1=1", np.array([[1, -100], [1, 2], [0, -100]]), tokens, tokens)
    assert result.new_score == 0.75

    sides = [[ROWS[None, :count], ROWS[None, :0], ROWS[None, :0]] for count in (1, 2)]
    for boxes in (
        b"img1,0,0,10,10,1\nimg1,20,20,40,30,2\n",
        b"class,xmin,xmax,ymin,ymax,image\n1,0,10,0,10,img1\n2,20,40,20,30,img1\n",
    ):
        result = labelled(tmp_path, "boxes=0.9", boxes, *sides)
        assert (result.new_score, result.reference_score) == pytest.approx((2 / 3, 1))


def test_labels_that_the_reference_never_hits_pass_nothing(tmp_path):
    assert "check the labels" in labelled(tmp_path, "top1=0", b"9\n9\n9\n", *CHOICES).problem
    classes = np.arange(60) % 10
    sides = [one_hot(classes.reshape(3, 20))] * 2
    assert "guessing" in labelled(tmp_path, "top1=0.9", np.sort(classes), *sides).problem
