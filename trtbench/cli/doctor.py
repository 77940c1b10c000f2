"""`trtbench doctor`"""

from trtbench.cli.command import Command
from trtbench.cli.output import PLAIN_FORMATS, PlainFormatOption, print_parts, print_text
from trtbench.errors import MachineError


def doctor(format: PlainFormatOption = "table") -> int:
    """Say what is installed, what is wrong, and how to mend it.

    trtbench doctor
    trtbench doctor --format json

    It exits 3 if this machine cannot run an engine.
    """
    from trtbench.execute.workspace import Workspace
    from trtbench.plan import doctor as examination
    from trtbench.report import doctor_page, formats, json
    from trtbench.version import __version__

    format = formats.check_name(format, PLAIN_FORMATS)
    with Workspace() as workspace:
        findings = examination.findings(workspace)
    if format == "json":
        print_text(json.dumps({"trtbench_version": __version__, "findings": findings}))
    else:
        print_parts(doctor_page.finding_parts(findings), format)
    blocked = any(f.status == "problem" and f.part in examination.ESSENTIAL for f in findings)
    return MachineError.exit_code if blocked else 0


COMMAND = Command(doctor)
