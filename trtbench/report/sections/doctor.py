"""What `doctor` prints."""

from collections.abc import Iterator, Sequence

from trtbench.report.page import Line, Part, Table, Tone, words
from trtbench.spec.description import Finding

_TONES: dict[str, Tone] = {"ok": "good", "absent": "faint", "warning": "warning", "problem": "bad"}


def finding_parts(findings: Sequence[Finding]) -> Iterator[Part]:
    rows: list[list[str | Line]] = []
    for finding in findings:
        text = "\n".join(filter(None, (finding.detail, finding.remedy)))
        rows.append([finding.part, Line(finding.status, _TONES[finding.status]), text])
    yield Table(words("Part", "state", ""), rows)
