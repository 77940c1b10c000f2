"""What terminals, CI systems, job launchers and documents put round a line of output."""

import re

from . import grammar

_CLOCK = r"(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
# The labels of docker compose, srun, mpirun and kubectl, under which processes take turns.
_SOURCE = r"([\w.-]{1,200}) +\|(?: |$)|(\d+):(?: |$)|(\[\d+,\d+\])<std\w+>: ?|(\[pod/\S+\]) "
SOURCE = re.compile(rf"(?:^|(?<=[ >]))(?:{_SOURCE})")
PREFIX = re.compile(
    rf"^(?:\[{_CLOCK}\] ?|{_CLOCK}(?: \d\d[OE][ +]| |$)| {{0,8}}(?:{_SOURCE}|> ?)|#\d+ \d+\.\d+ )+", re.M
)
# `tput sgr0` selects a character set with ESC ( B, or with SI under screen and tmux.
_CHARACTER_SET = re.compile(r"\x1b[()*+][0-~]|(?<=m)\x0f")
# stdout and stderr share a console, so one line can gain several stamps. The last is its own.
_STAMPED = re.compile(rf"(?:{grammar.STAMP} ?\[([VIWEF])\] ?)+")
_LEVEL = re.compile(rf"\[([VIWEF])\](?: |$)|{grammar.STAMP}")
_MARKUP = re.compile(r"[-*+|#]+ +`*|`+|(?:<\w+>)+")


def without_colour(text: str) -> str:
    if "\x1b" not in text:
        return text
    from rich.ansi import re_ansi

    return re_ansi.sub("", _CHARACTER_SET.sub("", text))


def prefix_of(line: str) -> str:
    match = PREFIX.match(line)
    return match[0] if match else ""


def is_fence(line: str) -> bool:
    """Whether the line opens or closes a block of code in Markdown."""
    return "```" in line or "~~~" in line


def split(line: str) -> tuple[str, str, str]:
    """A line's time stamp, its level and its message. It may lack the first two."""
    if match := _STAMPED.search(line):
        return match[1], match[2], line[match.end() :].strip().rstrip("`")
    if match := _LEVEL.search(line):
        return match[2] or "", match[1] or "I", line[match.end() :].strip().rstrip("`")
    message = line[len(prefix_of(line)) :].strip()
    if markup := _MARKUP.match(message):
        plain = message[markup.end() :].rstrip("`| ")
        is_heading = plain.replace(" ", "").isalpha()  # of the document, though 7.x has its like
        if grammar.is_report(plain) and not is_heading:
            message = plain
    return "", "", message
