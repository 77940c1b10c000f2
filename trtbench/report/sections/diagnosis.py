"""What `debug` found, and the command that other results suggest for a failed check."""

from collections.abc import Iterator

from trtbench.report.page import GAP, Line, Part, Table, names, warning_lines, words
from trtbench.spec.debug_command import debug_command
from trtbench.spec.diagnosis import Diagnosis
from trtbench.spec.result import Result
from trtbench.units import plural

_MOST_SUSPECTS = 10
_MOST_COMMANDS = 3


def diagnosis_parts(result: Result, diagnosis: Diagnosis, details: bool) -> Iterator[Part]:
    """All that follows the conclusion."""
    shown = diagnosis.suspects if details else diagnosis.suspects[:_MOST_SUSPECTS]
    rows = []
    for suspect in shown:
        module = suspect.module or ""
        if suspect.name.startswith(module):  # the name shows it, and needs the room
            module = ""
        rows.append([suspect.name, suspect.operator, module, suspect.evidence or ""])
    if rows:
        columns = names("Node") + words("operator") + names("module") + words("evidence")
        yield from (GAP, Table(columns, rows).without_empty_columns())
        if hidden := len(diagnosis.suspects) - len(shown):
            yield Line(f"--format json has {plural(hidden, 'more node')}.", "faint")
        yield GAP
    for note in diagnosis.notes:
        yield Line(note, "command" if note.startswith("trtbench ") else "plain")
    yield from warning_lines(result.warnings)
    if diagnosis.files:
        yield Line(f"Wrote {' and '.join(diagnosis.files)}.")
    if diagnosis.builds:
        yield Line(f"It took {plural(diagnosis.builds, 'build')}.", "faint")


def debug_lines(result: Result) -> Iterator[Line]:
    """The command that looks for the cause, for the first few runs whose outputs failed."""
    commands: dict[str, None] = {}
    for run in result.runs:
        if not run.outputs_pass and not run.stages and not run.method.provider:
            path = run.engine.path or ""
            model = path if path.lower().endswith(".onnx") else "MODEL.onnx"
            commands[debug_command(model, run.settings)] = None
    if commands:
        yield Line("To find the cause in the ONNX model, and mend it:")
        yield from (Line(text, "command") for text in list(commands)[:_MOST_COMMANDS])
