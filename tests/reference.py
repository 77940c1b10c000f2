"""docs/reference.md, made from what the code declares. `python -m tests.reference` writes it."""

import inspect
import re
import textwrap
from itertools import chain
from pathlib import Path

from trtbench.cli import app, help
from trtbench.spec import flags, metrics, warnings
from trtbench.trtexec import flag_table
from trtbench.trtexec import flags as trtexec_flags

PATH = Path(__file__).parent.parent / "docs" / "reference.md"
_COMMANDS = [module.COMMAND for module in chain(*app.COMMANDS_BY_QUESTION.values())]
_PAGE = """# Reference

`python -m tests.reference` makes this page from the code. For the keys of a result, see
[Results](results.md).

## Commands

Results go to stdout, and progress to stderr. `NO_COLOR` turns colour off. No command writes over a
file that it reads.

{commands}

## Exit codes

When cases end differently, the highest code wins.

{codes}

## Flags

**`trtbench COMMAND --help-all` says what each flag means.** Without its leading dashes, a flag of
`run` or `compare` is also a [suite's key](suites.md#keys). Quantities carry their unit, as in
`200ms`, `2%`, `1000/s` or `2GiB`. `G` and `GiB` are powers of 1024, and `GB` is a power of 1000.

{flags}

## Figures

`--gate` and `--limit` take these keys. A time alone means its median, and may end in a statistic,
as `gpu_ms.p99` does: {statistics}. Those of requests also have `p99.9`.

{figures}

`--gate` also takes these short names, each for the first of its figures that both sides have.

{gates}

## Warnings

A warning never changes the exit code, and its message says what to do. A run prints its main one,
and `--details` the rest. The result file has each with one of these codes.

{warnings}

## trtexec's flags

[`trtbench trtexec`](trtexec.md) knows every flag of trtexec 8.6 to 11.1.

{trtexec}
"""


def _quoted(names, prefix=""):
    return ", ".join(f"`{prefix}{name}`" for name in names)


def _bullets(texts_by_title):
    lines = []
    for title, text in texts_by_title.items():
        lines += textwrap.wrap(f"- {title}: {text}", 150, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(lines)


def _commands():
    summaries = {}
    for command in _COMMANDS:
        summaries[f"`{command.name}`"] = inspect.getdoc(command.function).partition("\n")[0]
    return summaries


def _flags():
    """Each flag once, under the first heading that a command's help gives it."""
    names_by_panel = {}
    listed = set()
    for command in _COMMANDS:
        for panel, members in command.panels.items():
            for flag in members:
                if flag.name not in listed:
                    listed.add(flag.name)
                    names_by_panel.setdefault(panel, []).append(flag.name)
    assert listed >= {flag.name for flag in (*flags.RUN, *flags.COMPARE, *flags.TUNE)}
    return {panel: _quoted(names) for panel, names in names_by_panel.items()}


def _figures():
    meanings = {}
    for key, metric in metrics.METRICS.items():
        meaning = metric.meaning or metric.detail
        meanings[f"`{key}`"] = metric.label.rstrip("*") + (f" ({meaning})" if meaning else "")
    return meanings


def _warnings():
    """A list for each group of codes, from the comments in their source."""
    declaration = inspect.getsource(warnings).partition("Literal[")[2].partition("\n]")[0]
    sections = []
    for group in declaration.split("\n    # ")[1:]:
        title, _, lines = group.partition("\n")
        meanings = {f"`{code}`": text for code, text in re.findall(r'"(.+?)",  # (.+)', lines)}
        sections.append(f"### {title}\n\n{_bullets(meanings)}")
    return "\n\n".join(sections)


def text():
    honoured = set(trtexec_flags.ACCEPTED) - set(flag_table.HARMLESS)
    refused = set(trtexec_flags.KNOWN) - set(trtexec_flags.ACCEPTED)
    trtexec = {
        "Honoured": _quoted(sorted(honoured), "--"),
        "Ignored, with a notice": _quoted(sorted(flag_table.HARMLESS), "--"),
        "Refused, with the reason": _quoted(sorted(refused), "--"),
    }
    return _PAGE.format(
        commands=_bullets(_commands()),
        codes=_bullets(dict(help.EXIT_CODES)),
        flags=_bullets(_flags()),
        statistics=_quoted(metrics.STATISTICS),
        figures=_bullets(_figures()),
        gates=_bullets({f"`{gate}`": _quoted(keys) for gate, keys in metrics.GATES.items()}),
        warnings=_warnings(),
        trtexec=_bullets(trtexec),
    )


if __name__ == "__main__":
    PATH.write_text(text(), encoding="utf-8")
