"""Programs and files from each release keep working."""

import dataclasses
import json
import re

import pytest

import trtbench

from .frozen import SURFACES, holds, stored, unpack, user_of


def entries(part):
    return [(release, name) for release, surface in SURFACES.items() for name in surface[part]]


RESULTS = [entry for entry in entries("written") if not re.match("inspect|doctor", entry[1])]
RESULTS += [(release, "baseline.json") for release in SURFACES]
# A program checks that it has imported no TensorRT, which the warm interpreter has.
FORGET_RTX = """
import sys
for name in [name for name in sys.modules if name.startswith("tensorrt_rtx")]:
    del sys.modules[name]
"""


def keys(value, path=""):
    """Every path in a document, with the type of what it holds."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in keys(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for item in value for found in keys(item, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


@pytest.mark.parametrize("release, name", RESULTS)
def test_a_stored_result_opens_whole_in_every_format(host, release, name):
    unpack(release, host.folder)
    formats = ("table", "markdown", "csv", "junit", "github-benchmark", "bencher", "html")
    shown = host.json("show", name, *(f"--output={each}:as-{each}" for each in formats))
    assert holds(shown, stored(release, name))
    assert all((host.folder / f"as-{each}").stat().st_size for each in formats)


@pytest.mark.parametrize("release, name", entries("written"))
def test_a_command_still_gives_its_keys_and_its_exit_code(standin, release, name):
    arguments, code = SURFACES[release]["written"][name]
    old = stored(release, name)
    # Which warnings, advice and remedies there are depends on the figures and on the machine.
    wanted = {key for key in keys(old) if not re.search("warnings|advice|remedy", key[0])}
    assert wanted - keys(user_of(release, standin).json(*arguments, code=code)) == set()


@pytest.mark.parametrize("release, command", entries("flags"))
def test_every_flag_is_still_taken(host, release, command):
    """An unknown flag is refused while the line is parsed, which is before --help acts."""
    words = [word for each in SURFACES[release]["flags"][command] for word in each.split()]
    assert "Usage:" in host.cli(command, *words, "--help").stdout
    assert "No such option" in host.cli(command, "--unheard-of", "--help", code=2).stderr


@pytest.mark.parametrize("release", SURFACES)
def test_every_trtexec_flag_is_still_taken(host, release):
    """The flag at the end is the first that it does not know."""
    flags = SURFACES[release]["trtexec"]
    said = host.cli("trtexec", *flags, "--unheardOf", code=2).stderr
    assert "--unheardOf" in said
    assert not [flag for flag in flags if f"{flag.partition('=')[0]}:" in said]


@pytest.mark.parametrize("release, line", entries("columns"))
def test_csv_columns_keep_their_places(standin, release, line):
    header = user_of(release, standin).cli(*line.split()).stdout.splitlines()[0]
    assert f"{header},".startswith(SURFACES[release]["columns"][line] + ",")


@pytest.mark.parametrize("release", SURFACES)
def test_the_program_runs(standin, release):
    user = user_of(release, standin)
    assert user.cli("-c", FORGET_RTX + standin.read("program.py")).stdout == "done\n"


@pytest.mark.parametrize("release", SURFACES)
def test_the_classes_keep_their_fields_and_defaults(release):
    surface = SURFACES[release]
    assert set(surface["names"]) <= set(trtbench.__all__)
    for name, defaults in surface["settings"].items():
        now = json.loads(json.dumps(dataclasses.asdict(getattr(trtbench, name)())))
        assert holds(now, defaults), name
    for name, fields in surface["fields"].items():
        assert set(fields) <= {field.name for field in dataclasses.fields(getattr(trtbench, name))}
