"""A task metric's result in words, for reports and for a build's summary."""

from trtbench.spec.result import Accuracy
from trtbench.units import listed, plural


def figures(result: Accuracy) -> list[str]:
    """Its value and its interval's ends, with digits enough to tell them from the bound and 1."""
    assert result.value is not None
    numbers = [result.value, *(result.interval or ())]
    digits = 4
    marks = [mark for mark in (result.bound, 1.0) if mark != result.value]
    while digits < 9 and any(abs(result.value - mark) < 10 ** (1 - digits) for mark in marks):
        digits += 1
    return [f"{number:.{digits}f}" for number in numbers]


def verdict(result: Accuracy) -> str:
    """A clause with its value and its bound, or with why it has none."""
    subject = f"{result.metric} of '{result.output}'" if result.output else result.metric
    if result.problem or result.value is None:
        return f"{subject} fails: {result.problem}"
    value, *ends = figures(result)
    if ends:
        value += f" ({ends[0]} to {ends[1]})"
    side = "keeps" if result.passed else "is under"
    samples = plural(result.samples, "sample")
    return f"{subject} is {value} on {samples}, which {side} its bound of {result.bound:.10g}"


def remarks(result: Accuracy) -> list[str]:
    """The sentences that follow the verdict."""
    sentences = []
    if result.new_score is not None and result.reference_score is not None:
        sentences.append(
            f"By the labels it scores {result.new_score:.4f}, and the reference {result.reference_score:.4f}."
        )
    if result.more_samples:
        more = plural(result.more_samples, "more sample")
        sentences.append(f"It is a close call, which about {more} would settle.")
    elif result.is_close_call and result.value != result.bound:
        sentences.append("It is too close a call for more samples to settle.")
    if result.worst_samples and not result.problem:
        sentences.append(f"Worst: {', '.join(_worst(result))}.")
    if result.reading:
        sentences.append(f"It read {listed(result.outputs)} as {result.reading}.")
    return sentences


def _worst(result: Accuracy) -> list[str]:
    texts = []
    for name in result.worst_samples:
        score = f" ({result.scores[name]:.7g})" if name in result.scores else ""
        texts.append(f"'{name}'{score}")
    return texts


def described(result: Accuracy) -> str:
    return " ".join([f"{verdict(result)}.", *remarks(result)])
