"""A console log cut into its runs, each line freed of whatever was put in front of it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from trtbench.errors import InputError
from trtbench.trtexec.kinds import BANNER, without_colour

# stdout and stderr share a console, so one line can gain several stamps. The last is its own.
_STAMPED = re.compile(r"(?:\[(\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d)\] \[([VIWEF])\] ?)+(.*)")
_UNSTAMPED = re.compile(r"()\[([VIWEF])\](?: |$)(.*)")
_SERVICE = re.compile(r"(?:^| )([\w.-]+) +\| ")
_FLAG_START = re.compile(r"\s(?=--|-\w\b)")
_FLAG = re.compile(r"--?(\w+)[= ]?(.*)")
_SUMMARY = "=== Performance summary ==="


@dataclass
class Transcript:
    """What one trtexec process printed. `line` is where it starts in the file."""

    line: int
    command: str = ""
    program: str = ""
    version: str | None = None
    started: bool = False
    status: str | None = None
    stamp: str = ""
    info: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> list[str]:
        """The banner drops the shell's quotes, so a value runs on until the next flag."""
        return [argument.strip() for argument in _FLAG_START.split(self.command)[1:]]

    @property
    def flags(self) -> dict[str, str]:
        matches = map(_FLAG.match, self.arguments)
        return {match[1]: match[2].strip('"') for match in matches if match}

    @property
    def created(self) -> str | None:
        """The first time stamp, in the local time of the machine that ran it."""
        try:
            return datetime.strptime(self.stamp, "%m/%d/%Y-%H:%M:%S").isoformat()
        except ValueError:
            return None


def read_transcripts(text: str) -> list[Transcript]:
    """The runs in a log. One that failed or did not reach its end is an error."""
    by_service: defaultdict[str, list[Transcript]] = defaultdict(list)
    text = without_colour(text)
    logged = _STAMPED if _STAMPED.search(text) else _UNSTAMPED
    for number, line in enumerate(text.split("\n"), 1):
        banner = BANNER.search(line) if "&&&&" in line else None
        match = banner or logged.search(line)
        if not match or (not banner and match[2] == "V"):
            continue
        # Under docker compose, the lines of several containers take turns.
        service = _SERVICE.search(line, 0, match.start())
        runs = by_service[service[1] if service else ""]
        if banner:
            _add_banner(runs, banner, number)
        else:
            _add_line(runs, match, number)
    found = [run for runs in by_service.values() for run in runs if _is_benchmark(run)]
    found.sort(key=lambda run: run.line)
    for run in found:
        _check_passed(run, f"the run at line {run.line}" if len(found) > 1 else "the run")
    return found


def _add_banner(runs: list[Transcript], banner: re.Match[str], number: int) -> None:
    starts = banner["status"] == "RUNNING"
    if not runs or runs[-1].status or (starts and (runs[-1].started or runs[-1].info)):
        runs.append(Transcript(number))
    run = runs[-1]
    if not run.started:
        run.command, run.version = banner["command"].strip(), banner["version"]
        run.program = f"{banner['tool']} {banner['library'] or ''}"
    if starts:
        run.started, run.line = True, number
    else:
        run.status = banner["status"]


def _add_line(runs: list[Transcript], match: re.Match[str], number: int) -> None:
    stamp, level, message = match.groups()
    # Warnings can trail the closing banner. Figures cannot, so those are another run's.
    if not runs or (runs[-1].status and level == "I"):
        if runs and message.startswith("[TRT]"):
            return
        runs.append(Transcript(number))
    run = runs[-1]
    run.stamp = run.stamp or stamp
    {"I": run.info, "W": run.warnings}.get(level, run.errors).append(message.strip())


def _is_benchmark(run: Transcript) -> bool:
    """Other programs log in the same style, and asking for help ends with no closing banner."""
    if not run.started and not run.status:
        return _SUMMARY in run.info
    return not (run.flags.keys() & {"help", "h"})


def _check_passed(run: Transcript, which: str) -> None:
    if run.status == "PASSED":
        return
    said = f" trtexec said: {quoted_errors(run)}" if run.errors else ""
    if run.status == "FAILED":
        raise InputError(f"{which} failed.{said}", "Mend that and run trtexec again.")
    raise InputError(
        f"{which} is cut off before its closing '&&&& PASSED' line.{said}",
        "trtexec was stopped, or only part of its output was saved. Use a whole log.",
    )


def quoted_errors(run: Transcript) -> str:
    """The first error, which is the cause, and the last, which says what was being done."""
    ends = dict.fromkeys((run.errors[0], run.errors[-1]))
    return " ... ".join(f"[E] {error[:300]}" for error in ends)
