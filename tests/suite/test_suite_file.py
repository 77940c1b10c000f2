import pytest

from trtbench.errors import InputError
from trtbench.spec import flags
from trtbench.suite.suite_file import read_suite

SUITE = """
[defaults]
cuda-graph = true
max-p99 = "5ms"

[[case]]
name = "small"
model = "engines/net.engine"
shapes = { "in:0" = [1, 3], mask = "1x8" }
input = ["in:0=data/x.npy", "mask=0..1"]
threshold = "5%"

[[case]]
model = "other.engine"
cuda_graph = false
batch = [1, 8]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cases_take_the_defaults_and_paths_beside_the_file(tmp_path, encoding):
    (tmp_path / "bench.toml").write_bytes(SUITE.replace("\n", "\r\n").encode(encoding))
    small, other = read_suite(tmp_path / "bench.toml", {})
    (settings,) = small.settings
    assert small.models == [tmp_path / "engines" / "net.engine"]
    assert settings.shapes == {"in:0": (1, 3), "mask": (1, 8)}
    assert settings.inputs == (f"in:0={tmp_path / 'data' / 'x.npy'}", "mask=0..1")
    assert (settings.cuda_graph, settings.limits.p99_ms, small.verdict.threshold) == (True, 5, 0.05)
    assert (other.name, other.verdict.threshold) == ("other", 0.02)
    assert [(each.batch, each.cuda_graph) for each in other.settings] == [(1, False), (8, False)]


def test_the_command_line_wins(tmp_path):
    (tmp_path / "bench.toml").write_text(SUITE)
    entries = read_suite(tmp_path / "bench.toml", {flags.BY_NAME["--threshold"]: ["9%"]})
    assert {entry.verdict.threshold for entry in entries} == {0.09}


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("threshold", "treshold", "'treshold' in case 'small' is not known.\nDid you mean 'threshold'?"),
        ("[defaults]", "[default]", "Did you mean 'defaults'?"),
        ("[defaults]", "", "Put it under [defaults]."),
        ("[[case]]", "[[cases]]", "Did you mean 'case'?"),
        ('"5ms"', "5", "in case 'small', max-p99: '5' has no unit."),
        ('"5ms"', "5ms", "line 4"),
        ("= true", '= "yes"', "'cuda-graph' in [defaults] takes true or false"),
        ('"small"', '"other"', "two cases are named 'other'"),
        ('model = "other.engine"', "", "case 2 needs a model"),
        ("[1, 8]", "[0]", "batch must be at least 1"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, words):
    (tmp_path / "bench.toml").write_text(SUITE.replace(old, new))
    with pytest.raises(InputError) as error:
        read_suite(tmp_path / "bench.toml", {})
    assert words in str(error.value)


def test_a_list_of_shapes_sweeps_and_a_default_tolerance_is_for_those_that_expect(tmp_path):
    (tmp_path / "bench.toml").write_text(
        "[defaults]\nmodel = 'm'\natol = 0.5\n[[case]]\nname = 'a'\nexpect = 'y.npz'\n"
        "[[case]]\nshapes = ['x:64x16', 'x:1x16']"
    )
    checked, swept = read_suite(tmp_path / "bench.toml", {})
    assert checked.settings[0].tolerance.atol == 0.5
    assert [each.shapes["x"] for each in swept.settings] == [(64, 16), (1, 16)]


def entries_of(folder, case, files=()):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "bench.toml").write_text(f"[[case]]\n{case}")
    return read_suite(folder / "bench.toml", {})


@pytest.mark.parametrize(
    "case, names",
    [
        ('model = "e/*.plan"', ["a2", "a10", "b[1]"]),
        ('model = "e/b[1].plan"', ["b[1]"]),
        ('model = "e/*/1/model.plan"\nname = "x"', ["x p/1/model"]),
        ('model = "**/a?.plan"\ngpus = ["L4", "T4"]', ["e/a2 on L4", "e/a2 on T4"]),
    ],
)
def test_a_pattern_makes_a_case_for_each_file(tmp_path, case, names):
    files = ("e/a10.plan", "e/a2.plan", "e/b[1].plan", "e/.hidden.plan", "e/p/1/model.plan")
    assert [entry.name for entry in entries_of(tmp_path / "[odd]", case, files)] == names


@pytest.mark.parametrize(
    "case, words",
    [
        ('model = "*.engine"', "no file matches"),
        ('model = "a.*"', "would both be named 'a'"),
        ('model = "a.plan"\nbase = "*.plan"', "the model must be one too"),
        ('model = "a.plan"\nbase = 3', "base takes one path"),
        ('model = "a.plan"\nresolution = "1%"', "resolution needs a base"),
        ('model = "a.plan"\ngpus = [0, 1]', "gpus takes kinds"),
        ('model = "a.onnx"\ngpus = "L4"\nprovider = "CPU"', "does not go with the CPU"),
    ],
)
def test_a_mistake_in_a_pattern_a_base_or_a_kind(tmp_path, case, words):
    with pytest.raises(InputError, match=words):
        entries_of(tmp_path, case, ("a.plan", "a.onnx"))


@pytest.mark.parametrize(
    "case, count",
    [
        ('model = "a.engine"', 100_001),
        ('model = "a.engine"\ngpus = ["H100", "L4"]', 50_001),
        ('model = "*.engine"', 101),
    ],
)
def test_too_many_cases_are_refused_before_any_is_read(tmp_path, case, count):
    for number in range(1000):
        (tmp_path / f"{number}.engine").touch()
    (path := tmp_path / "s.toml").write_text(f"[[case]]\n{case}\n" * count)
    with pytest.raises(InputError, match="over 100,000 cases"):  # and not that two have one name
        read_suite(path, {})
