"""`trtbench doctor`"""

from typing import Annotated

import typer

from .command import Command
from .output import PLAIN_FORMATS, PlainFormatOption, print_parts, print_text


def doctor(
    format: PlainFormatOption = "table",
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Build tiny models, and try each feature on this GPU.")
    ] = False,
) -> int:
    """Say what is installed, what is wrong, and how to mend it.

    trtbench doctor
    trtbench doctor --format json
    trtbench doctor --self-test --format markdown

    It exits 3 if this machine cannot run an engine. The self-test may take a few minutes, and
    exits 1 if a result is wrong, or 3 if a feature fails.
    """
    from trtbench.doctor.command import examine
    from trtbench.files import result_json
    from trtbench.measure.harness import Harness
    from trtbench.report.formats import registry
    from trtbench.report.sections.doctor import finding_parts
    from trtbench.version import __version__

    from .status import show_progress

    format = registry.check_name(format, PLAIN_FORMATS)
    with show_progress() as progress, Harness(progress) as harness:
        findings, exit_code = examine(harness, self_test)
    if format == "json":
        print_text(result_json.dumps({"trtbench_version": __version__, "findings": findings}))
    else:
        print_parts(finding_parts(findings), format)
    return exit_code


COMMAND = Command(doctor)
