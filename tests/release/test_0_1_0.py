"""Programs and files from release 0.1.0 keep working."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import pytest

import trtbench

FOLDER = Path(__file__).with_name("0.1.0")
SURFACE = json.loads((FOLDER / "surface.json").read_text())
RESULTS = [name for name in SURFACE["written"] if name not in ("inspect.json", "doctor.json")]


@pytest.fixture
def user(standin):
    shutil.copytree(FOLDER, standin.folder, dirs_exist_ok=True)
    shutil.copy(standin.onnx("affine"), standin.folder)
    for name in ("affine", "tripled", "mlp", "deep"):
        shutil.copy(standin.engine(name), standin.folder)
    return standin


def holds(new, old):
    """Keys may have been added, and nothing else."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def keys(value, path=""):
    """Every path in a document, with the type of what it holds."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in keys(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {found for item in value for found in keys(item, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


@pytest.mark.parametrize("name", [*RESULTS, "baseline.json"])
def test_a_stored_result_opens_whole_in_every_format(user, name):
    formats = ("table", "markdown", "csv", "junit", "github-benchmark", "bencher", "html")
    shown = user.json("show", name, *(f"--output={each}:as-{each}" for each in formats))
    assert holds(shown, json.loads((FOLDER / name).read_text()))
    assert all((user.folder / f"as-{each}").stat().st_size for each in formats)


@pytest.mark.parametrize("name", SURFACE["written"])
def test_a_command_still_gives_its_keys_and_its_exit_code(user, name):
    arguments, code = SURFACE["written"][name]
    old = json.loads((FOLDER / name).read_text())
    # Which warnings, advice and remedies there are depends on the figures and on the machine.
    wanted = {key for key in keys(old) if not re.search("warnings|advice|remedy", key[0])}
    assert wanted - keys(user.json(*arguments, code=code)) == set()


def test_the_suite_file_runs_against_its_baseline_and_updates_it(user):
    files = ("--baseline", "baseline.json", "--save-baseline", "baseline.json")
    result = user.json("suite", "bench.toml", *files, "--filter", "swept")
    assert [(r["name"], r["verdict"]) for r in result["comparisons"] if r["gated"]] == [
        ("swept batch=1", "same"),
        ("swept batch=8", "same"),
    ]
    kept = {run["name"]: run for run in user.json("show", "baseline.json")["runs"]}
    assert holds(kept["mlp"], json.loads((FOLDER / "baseline.json").read_text())["runs"][-1])


def test_a_stored_run_is_still_a_base_for_an_engine(user):
    result = user.json("compare", "run.json", "affine.engine", "--threshold", "5%")
    assert result["comparisons"][0]["verdict"] == "same"
    assert [row["what"] for row in result["differences"]] == ["cpu"]


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_every_flag_is_still_taken(host, command):
    """An unknown flag is refused while the line is parsed, which is before --help acts."""
    words = [word for each in SURFACE["flags"][command] for word in each.split()]
    assert "Usage:" in host.cli(command, *words, "--help").stdout
    assert "No such option" in host.cli(command, "--unheard-of", "--help", code=2).stderr


def test_every_trtexec_flag_is_still_taken(host):
    """The flag at the end is the first that it does not know."""
    said = host.cli("trtexec", *SURFACE["trtexec"], "--unheardOf", code=2).stderr
    assert "--unheardOf" in said
    assert not [flag for flag in SURFACE["trtexec"] if f"{flag.partition('=')[0]}:" in said]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("--version", 0),
        ("build affine.onnx -o built.engine --shapes x:2x16", 0),
        ("trtexec --loadEngine=mlp.engine --duration=0 --warmUp=0", 0),
        ("show compare.json", 0),
        ("compare compare.json mlp.engine", 0),
        ("run mlp.engine --iterations 3 --max-latency 1ns", 1),
        ("compare affine.engine tripled.engine --iterations 3 --rounds 2 --check-outputs", 1),
        ("run missing.engine", 2),
        ("run mlp.engine --duration 3", 2),
        ("compare run.json sweep.json", 2),
        ("run mlp.engine --device 7", 3),
    ],
)
def test_exit_codes(user, line, code):
    assert user.cli(*line.split(), code=code).returncode == code


@pytest.mark.parametrize("line", SURFACE["columns"])
def test_csv_columns_keep_their_places(user, line):
    header = user.cli(*line.split()).stdout.splitlines()[0]
    assert f"{header},".startswith(SURFACE["columns"][line] + ",")


def test_the_program_runs(user):
    assert user.python((FOLDER / "program.py").read_text()) == "done\n"


def test_the_classes_keep_their_fields_and_defaults():
    assert set(SURFACE["names"]) <= set(trtbench.__all__)
    for name, defaults in SURFACE["settings"].items():
        now = json.loads(json.dumps(dataclasses.asdict(getattr(trtbench, name)())))
        assert holds(now, defaults), name
    for name, fields in SURFACE["fields"].items():
        assert set(fields) <= {field.name for field in dataclasses.fields(getattr(trtbench, name))}
