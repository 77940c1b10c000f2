"""What `doctor` prints."""

from collections.abc import Iterator, Sequence

from trtbench.report.page import Line, Part, Table, Tone, words
from trtbench.spec.description import Finding

_TONES: dict[str, Tone] = {"ok": "good", "absent": "faint", "warning": "warning", "problem": "bad"}


def finding_parts(findings: Sequence[Finding]) -> Iterator[Part]:
    rows: list[list[str | Line]] = []
    for each in findings:
        text = "\n".join(filter(None, (each.detail, each.remedy)))
        rows.append([each.part, Line(each.status, _TONES[each.status]), text])
    yield Table(words("Part", "state", ""), rows)
