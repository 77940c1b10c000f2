"""The public names, eight of which are also folders of the package."""

import trtbench

COMMANDS = ("build", "capacity", "compare", "debug", "inspect", "run", "suite", "tune")


def test_a_public_function_is_not_hidden_by_its_folder(host):
    imports = "".join(f"import trtbench.{name}\n" for name in COMMANDS)
    program = f"import sys\n{imports}print([callable(getattr(trtbench, x)) for x in {COMMANDS}])"
    assert host.python(f"{program}\nsys.modules") == f"{[True] * len(COMMANDS)}\n"


def test_every_exported_name_exists():
    assert [name for name in trtbench.__all__ if not hasattr(trtbench, name)] == []
