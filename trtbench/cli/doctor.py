"""`trtbench doctor`"""

from trtbench.cli.command import Command
from trtbench.cli.output import SURVEY_FORMATS, SurveyFormatOption, print_parts, print_text
from trtbench.errors import MachineError


def doctor(format: SurveyFormatOption = "table") -> int:
    """Say what is installed, what is wrong, and how to mend it.

    trtbench doctor
    trtbench doctor --format json

    It exits 3 if this machine cannot run an engine.
    """
    from trtbench.execute.workspace import Workspace
    from trtbench.plan import inspection as survey
    from trtbench.report import formats, json
    from trtbench.report import inspect_page as survey_page
    from trtbench.version import __version__

    format = formats.check_name(format, SURVEY_FORMATS)
    with Workspace() as workspace:
        findings = survey.doctor(workspace)
    if format == "json":
        print_text(json.dumps({"trtbench_version": __version__, "findings": findings}))
    else:
        print_parts(survey_page.finding_parts(findings), format)
    blocked = any(f.status == "problem" and f.part in survey.ESSENTIAL for f in findings)
    return MachineError.exit_code if blocked else 0


COMMAND = Command(doctor)
