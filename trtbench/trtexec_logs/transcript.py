"""A console log cut into its runs, and a document into the blocks that were pasted in it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from trtbench.errors import InputError

from . import grammar, margins
from .console import Line, lines_by_process
from .figures import mixed_runs
from .grammar import Part
from .listing import Listing

_STAMP = re.compile(grammar.STAMP)
_FLAG_START = re.compile(r"\s(?=--|-\w\b)")
_FLAG = re.compile(r"--?(\w+)[= ]?(.*)")
_SET_UP = re.compile(
    r"=== (?:\w+ Options|Device Information|Trace details)|Selected Device|Warmup completed"
    r"|Timing trace has|TensorRT version|(?:Created input|Input) binding|\[TRT\] Total "
)
_WORD = re.compile(r"[^\W\d]{2}|^#+ ")
_ELISION = re.compile(r"\W*(?:snip|truncated|omitted)\W*", re.IGNORECASE)


@dataclass
class Transcript:
    """What one trtexec process printed."""

    line: int  # where it starts in the file
    command: str = ""  # the command line in its banner
    program: str = ""  # the tool and the library that its banner names
    version: str | None = None  # as its banner packs it: 8601
    started: bool = False  # whether it has the opening banner
    status: str | None = None  # PASSED or FAILED, from the closing banner
    stamp: str = ""  # its first time stamp
    info: list[str] = field(default_factory=list)  # its [I] messages, and those with no level
    warnings: list[str] = field(default_factory=list)  # its [W] messages
    errors: list[str] = field(default_factory=list)  # its [E] and [F] messages
    listing: Listing | None = None  # what --dumpLayerInfo printed
    marks: int = 0  # how many of a time stamp and a level its lines have
    part: Part | None = None  # the last part of the report that it has reached

    @property
    def is_pasted(self) -> bool:
        """Whether it has neither banner, so that nothing tells how it ran or if it passed."""
        return not self.started and not self.status

    @property
    def arguments(self) -> list[str]:
        """Each flag with its value, which runs on until the next flag: the banner drops quotes."""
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
    """The runs in a log. One that failed, or that started and did not end, is an error."""
    has_stamps = bool(_STAMP.search(text))
    runs = []
    blocks = []
    for lines in lines_by_process(text):
        for transcript in _Cutter(has_stamps).cut(lines):
            if transcript.is_pasted:
                if _is_block(transcript):
                    blocks.append(transcript)
            elif not transcript.flags.keys() & {"help", "h"}:  # help has no closing banner
                runs.append(transcript)
    runs.sort(key=lambda run: run.line)
    for run in runs:
        _check_passed(run, f"the run at line {run.line}" if len(runs) > 1 else "the run")
    return sorted([*runs, *_without_repeats(blocks, runs)], key=lambda run: run.line)


def _without_repeats(blocks: list[Transcript], runs: list[Transcript]) -> list[Transcript]:
    """The blocks that tell something new. Scripts often print a run's figures again after it."""
    if not blocks:
        return []
    known: set[str] = set()
    for run in runs:
        known.update(run.info)
    new_blocks = []
    for block in blocks:
        report = filter(grammar.is_report, block.info)
        if block.listing or not known.issuperset(report):
            new_blocks.append(block)
    return new_blocks


def _is_block(run: Transcript) -> bool:
    """Whether text outside any banners is trtexec's, and not just anyone's words.

    A lone `Throughput: 400 qps` or `GPU Compute` with no level is not enough.
    """
    if not run.part:
        return False
    has_rows = bool(run.listing and run.listing.rows)
    return run.marks > 0 or has_rows or len(run.info) > 1 or "=" in run.info[0]


class _Cutter:
    """A reader that cuts one process's lines into transcripts.

    Banners set runs apart. Outside them, prose and the order of the report's parts do.
    """

    def __init__(self, has_stamps: bool) -> None:
        self._runs = [Transcript(1)]
        self._has_stamps = has_stamps  # whether any line of the file has a time stamp
        self._after_prose = False  # whether someone's words followed trtexec's last line
        self._in_table = False  # whether a table of layers has begun and not ended

    def cut(self, lines: Iterable[Line]) -> list[Transcript]:
        for line in lines:
            if line.level in ("I", ""):
                if banner := grammar.BANNER.match(line.message):
                    self._add_banner(banner, line.number)
                else:
                    self._add_information(line)
            elif line.stamp or not self._has_stamps:
                # Warnings can trail the closing banner. Other programs' have no time stamps.
                run = self._runs[-1]
                run.stamp = run.stamp or line.stamp
                if line.level == "W":
                    run.warnings.append(line.message)
                else:
                    run.errors.append(line.message)
        return self._runs

    def _begin(self, number: int) -> Transcript:
        self._runs.append(Transcript(number))
        self._after_prose = self._in_table = False
        return self._runs[-1]

    def _add_banner(self, banner: re.Match[str], number: int) -> None:
        run = self._runs[-1]
        starts = banner["status"] == "RUNNING"
        if run.status or (starts and (run.started or run.info)):
            run = self._begin(number)
        if not run.started:
            run.command = banner["command"].strip()
            run.version = banner["version"]
            run.program = f"{banner['tool']} {banner['library'] or ''}"
        if starts:
            run.started = True
            run.line = number
        else:
            run.status = banner["status"]

    def _add_information(self, line: Line) -> None:
        """Give a line to the open listing, to the current run or to a new one, or pass it over."""
        run = self._runs[-1]
        message = line.message
        if run.listing and run.listing.is_open and not run.status and run.listing.take(line):
            return
        if not message:
            return
        marks = bool(line.stamp) + bool(line.level)
        part = grammar.part_of(message)
        if message == "Layers:" and not run.listing:
            part = Part.LAYERS if marks or not run.marks else None
        if run.started and not run.status:
            if marks < run.marks:  # another program's line, between the banners
                return
        elif self._is_prose(run, message, marks):
            self._pass_prose(message)
            return
        elif run.status and message.startswith("[TRT]"):
            return
        elif run.status or self._is_another(run, message, part, marks):
            run = self._begin(line.number)
        self._append(run, line, part, marks)

    def _pass_prose(self, message: str) -> None:
        if margins.is_fence(message):
            self._after_prose = True
            self._in_table = False
        elif _WORD.search(message) and not _ELISION.fullmatch(message):
            self._after_prose = True

    def _append(self, run: Transcript, line: Line, part: Part | None, marks: int) -> None:
        if marks > run.marks and not run.part:
            run.info.clear()  # those lines were another program's
        if run.is_pasted and part and not run.part:
            run.line = line.number
        if part is Part.LAYERS:
            run.listing = Listing()
        run.marks = marks
        run.part = part or run.part
        run.stamp = run.stamp or line.stamp
        run.info.append(line.message)
        self._after_prose = False
        if part or self._in_table:
            in_table = part in (None, Part.PROFILE, Part.COLUMNS)
            self._in_table = in_table and not grammar.TOTAL_ROW.match(line.message)

    def _is_prose(self, run: Transcript, message: str, marks: int) -> bool:
        if marks or grammar.is_report(message) or message == "Layers:":
            return False
        return margins.is_fence(message) or not self._in_table or run.marks > 0

    def _is_another(self, run: Transcript, message: str, part: Part | None, marks: int) -> bool:
        """Whether a line outside any run's banners opens a new block."""
        if marks != run.marks and run.info and not self._in_table:
            return True
        if not run.part:
            return False
        if self._after_prose and not self._in_table:
            return True
        if not part:
            return run.part > Part.LAYERS and bool(_SET_UP.match(message))
        if part is run.part and grammar.part_of(run.info[-1]) is part:
            # The same line twice in a row, within a report, shows two runs that take turns.
            is_within_report = any(map(grammar.part_of, run.info[-3:-1]))
            if part in (Part.SUMMARY, Part.PROFILE) or is_within_report:
                raise mixed_runs()
        return part <= run.part


def _check_passed(run: Transcript, which: str) -> None:
    if run.status == "PASSED":
        return
    cause = f" trtexec said: {quoted_errors(run)}" if run.errors else ""
    if run.status == "FAILED":
        raise InputError(f"{which} failed.{cause}", "Mend that and run trtexec again.")
    raise InputError(
        f"{which} is cut off before its closing '&&&& PASSED' line.{cause}",
        "trtexec was stopped, or only part of its output was saved. Use a whole log.",
    )


def quoted_errors(run: Transcript) -> str:
    """The first error, which is the cause, and the last, which says what was being done."""
    ends = dict.fromkeys((run.errors[0], run.errors[-1]))
    return " ... ".join(f"[E] {error[:300]}" for error in ends)
