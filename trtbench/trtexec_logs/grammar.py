"""How the lines of trtexec's output look, whole or in pieces."""

import enum
import re

STAMP = r"\[(\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d)\]"
BANNER = re.compile(
    r"&&&& (?P<status>RUNNING|PASSED|FAILED) (?P<tool>\S*(?:trtexec|rtx|RTX)\S*)"
    r"(?: \[(?P<library>[\w -]+) v(?P<version>\d{1,9})\])?(?: \[b\d+\])? # ?(?P<command>.*)"
)


class Part(enum.IntEnum):
    """A part of the report. They are numbered in the order in which trtexec prints them."""

    LAYERS = 1
    SUMMARY = 2
    THROUGHPUT = 3
    LATENCY = 4
    END_TO_END = 5
    ENQUEUE = 6
    H2D = 7
    COMPUTE = 8
    D2H = 9
    PROFILE = 10
    COLUMNS = 11


# 7.x prints a heading for each metric, and under it one statistic a line.
_OPENINGS = {
    Part.LAYERS: r"Layer Information:$",
    Part.SUMMARY: r"=== Performance summary ===",
    Part.THROUGHPUT: r"Throughput:(?: *\d| *-?(?:nan|inf)| *$)",
    Part.LATENCY: r"Latency:(?: *min\b| *m?i?$)|Host [Ll]atency$",
    Part.END_TO_END: r"End-to-End Host Latency:(?: *min\b| *m?i?$)",
    Part.ENQUEUE: r"Enqueue Time:(?: *min\b| *m?i?$)|Enqueue [Tt]ime$",
    Part.H2D: r"H2D Latency:(?: *min\b| *m?i?$)",
    Part.COMPUTE: r"GPU Compute Time:(?: *min\b| *m?i?$)|GPU [Cc]ompute$",
    Part.D2H: r"D2H Latency:(?: *min\b| *m?i?$)",
    Part.PROFILE: r"=== Profile \(\d+ iterations",
    Part.COLUMNS: r"(?:Layer\s+)?Time ?\(ms\)\s+Avg\.",
}
_PART = re.compile("|".join(f"({_OPENINGS[part]})" for part in Part))
_DETAIL = re.compile(
    r"(?:min|max|mean|median|percentile|throughput|walltime|total compute time): *\d"
    r"|Total (?:Host Walltime|GPU Compute Time): *\d|Timing trace has \d"
)
LIST_END = re.compile(r"(?:Bindings|I/O Tensors):")
_REPORT = re.compile("|".join([*_OPENINGS.values(), _DETAIL.pattern]))
TOTAL_ROW = re.compile(r"Total(?:\s+[\d.]+){2,3}\s+(?:100\.0|-?nan)$|(?:[\d.]+\s+){2,3}(?:100\.0|-?nan)\s+Total$")

# These match text without its spaces, which wrapping adds and removes.
_NUMBER = r"[\d.e+-]{1,40}"
WHOLE_STATISTICS = re.compile(
    rf"[\w-]+:min={_NUMBER}ms,max={_NUMBER}ms,mean={_NUMBER}ms,median={_NUMBER}ms"
    rf"(?:,percentile\({_NUMBER}%\)={_NUMBER}ms)+"
)
_WHOLE = re.compile(
    rf"{WHOLE_STATISTICS.pattern}|[Tt]hroughput:{_NUMBER}qps|===[^=]+===|Layer.*Time\(?%\)?"
    r"|Time.*%\)Layer|Layers:|LayerInformation:"
    rf"|(?:(?:min|max|mean|median):{_NUMBER}ms|percentile:{_NUMBER}msat{_NUMBER}%)(?:\(.*\))?"
    rf"|(?:walltime|totalcomputetime|Total\w+):{_NUMBER}s|Timingtracehas\d+queriesover{_NUMBER}s"
)
_PIECE = re.compile(r"[\s\d.,=()%+acdeilmnopqrstuvx-]+")
_LONGEST_FIGURES = 1000


def squeezed(text: str) -> str:
    return "".join(text.split())


def part_of(message: str) -> Part | None:
    """The part that this line opens, if any."""
    match = _PART.match(message)
    return Part(match.lastindex or 0) if match else None


def is_report(message: str) -> bool:
    """Whether a line is known for trtexec's by its words alone."""
    return bool(_REPORT.match(message))


def has_ended(message: str, following: str) -> bool:
    """Whether a line of figures is whole, so that `following` cannot be the rest of it."""
    if following.lstrip().startswith((",", "(end")) or len(message) > _LONGEST_FIGURES:
        return False
    return bool(_WHOLE.fullmatch(squeezed(message)) or TOTAL_ROW.match(message))


def goes_on(message: str, following: str) -> bool:
    """Whether `following` is the rest of a line of figures, wherever that was broken."""
    if following.startswith("Latency:"):
        return message in ("End-to-End Host", "H2D", "D2H")
    return (
        len(message) < _LONGEST_FIGURES
        and bool(_PIECE.fullmatch(following))
        and ":" in message
        and is_report(message)
        and not has_ended(message, following)
    )
