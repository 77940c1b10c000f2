"""What people type: shapes, quantities, inputs and flags."""

import dataclasses
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trtbench import codec, units
from trtbench.errors import InputError
from trtbench.files.inputs import Values, as_stored, read_sources
from trtbench.spec import flag_parsing, flags
from trtbench.spec.check_settings import CompareSettings
from trtbench.spec.declaration import changed, from_paths
from trtbench.spec.settings import RunSettings
from trtbench.spec.shapes import by_name, parse_choices, parse_shapes
from trtbench.trtexec.flags import translate

FLAGS = flags.BY_NAME


@pytest.mark.parametrize(
    "text, shapes",
    [
        ("x:1x3x224x224", {"x": (1, 3, 224, 224)}),
        ("x=1,3,224,224", {"x": (1, 3, 224, 224)}),
        ("x:[1, 3],y:(2,)", {"x": (1, 3), "y": (2,)}),
        ("x:1X3", {"x": (1, 3)}),
        ("in:0:1x3,in:1:2", {"in:0": (1, 3), "in:1": (2,)}),
        ("'a,b':4,'onnx::Gather_0':5", {"a,b": (4,), "onnx::Gather_0": (5,)}),
        ("a=1,3,b=2,4", {"a": (1, 3), "b": (2, 4)}),
        ("a:scalar,b:", {"a": (), "b": ()}),
        ("1x3", {"*": (1, 3)}),
    ],
)
def test_shapes(text, shapes):
    assert parse_shapes(text) == shapes


@pytest.mark.parametrize("text", ["", "x", "x:1x", "x:1.5", "x:1,x:2", "x:axb", "x:1/2"])
def test_bad_shapes(text):
    with pytest.raises(InputError):
        parse_shapes(text)


def test_an_exact_name_beats_a_wildcard():
    given = {"past.*": 1, "past.0[k]": 2, "*": 3}
    assert by_name(given, ["ids", "past.0[k]", "past.1"]) == {"ids": 3, "past.0[k]": 2, "past.1": 1}


@given(
    st.dictionaries(
        st.from_regex(r"[a-z][\w/.,]{0,5}(:\d)?", fullmatch=True).filter(str.isascii),
        st.lists(st.integers(0, 9999), max_size=5).map(tuple),
        min_size=1,
    )
)
def test_printed_shapes_read_back(shapes):
    assert parse_shapes(units.format_shapes(shapes)) == shapes


@settings(max_examples=500)
@given(st.text("x1:=,;/[]()'* -.Xs\n٣", max_size=20))
def test_damaged_shapes_give_only_clear_errors(text):
    with suppress(InputError):
        assert all(isinstance(name, str) and name for name in parse_choices(text))


@pytest.mark.parametrize(
    "parse, text, value",
    [
        (units.parse_seconds, "200ms", 0.2),
        (units.parse_seconds, " 2 Min", 120),
        (units.parse_ms, "50µs", 0.05),
        (units.parse_fraction, "2%", 0.02),
        (units.parse_bytes, "2GiB", 2 << 30),
        (units.parse_bytes, "1.5MB", 1_500_000),
        (units.parse_rate, "1e3/s", 1000),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == value


def test_constants_and_ranges():
    found = read_sources(["a=1.5", "b=-3..3", "c=ones", "d=9007199254740993"])
    assert list(found.values()) == [Values(1.5, 1.5), Values(-3, 3), Values(1, 1), Values(2**53 + 1, 2**53 + 1)]


@pytest.mark.parametrize(
    "name, text, words",
    [
        ("--duration", "3", "--duration: '3' has no unit.\nWrite it like 200ms or 3s."),
        ("--streams", "0", "--streams must be at least 1, not 0."),
        ("--allocation", "shape", "--allocation cannot be 'shape'.\nDid you mean 'shapes'?"),
        ("--precision", "fp61", "--precision cannot be 'fp61'.\nDid you mean 'fp16'?"),
        ("--max-p99", "-1ms", "--max-p99: '-1ms' is negative."),
        ("--batch", ",".join(map(str, range(1, 130))), "This sweep has 129 cases"),
        ("--shapes", "x:" + "x".join(f"1/{n}" for n in range(2, 60)), "and the most is 128"),
    ],
)
def test_a_bad_value_names_its_flag(name, text, words):
    with pytest.raises(InputError) as error:
        flag_parsing.run_settings({FLAGS[name]: [text]})
    assert words in str(error.value)


@pytest.mark.parametrize(
    "name, texts, values",
    [
        ("--batch", ["1", "8,1"], [1, 8]),
        ("--streams", ["1", "2"], [1, 2]),
        ("--opt-profile", ["0", "1"], [0, 1]),
        ("--shapes", ["x:64x16", "x:1x16"], [{"x": (64, 16)}, {"x": (1, 16)}]),
        ("--shapes", ["a:1", "b:2", "a:1"], [{"a": (1,), "b": (2,)}]),
        ("--shapes", ["a:1/2", "a:2/3"], [{"a": (1,)}, {"a": (2,)}, {"a": (3,)}]),
        ("--shapes", ["a:1,b:1", "b:2,a:2"], [{"a": (1,), "b": (1,)}, {"a": (2,), "b": (2,)}]),
    ],
)
def test_a_repeated_flag_sweeps(name, texts, values):
    each = flag_parsing.run_settings({FLAGS[name]: texts})
    assert [getattr(settings, FLAGS[name].field) for settings in each] == values


@pytest.mark.parametrize(
    "name, texts",
    [
        ("--shapes", ["a:1,b:1", "a:2"]),
        ("--shapes", ["a:1", "b:1", "a:2", "b:2"]),
        ("--expect", ["a.npz", "b.npz"]),
        ("--provider-option", ["a=1", "a=2"]),
    ],
)
def test_a_repeat_that_cannot_sweep_is_refused(name, texts):
    with pytest.raises(InputError, match=name):
        flag_parsing.run_settings({FLAGS[name]: texts})


def test_a_gate_spells_the_far_tail_as_a_limit_does():
    given = {FLAGS["--gate"]: ["gpu, request_ms.P99.9"]}
    assert flag_parsing.compare_settings(given).gate == ("gpu", "request_ms.p999")


def test_a_value_that_a_later_one_replaces_is_warned_of(host):
    said = host.cli("run", "m.engine", "--max-p99=1ms", "--max-p99=9ms", code=2).stderr
    assert "warning: --max-p99 takes one value, so only the last counts: 9ms." in said


@pytest.mark.parametrize("inputs", [["x=0,5"], ["x=[0, 5]"], ["x=1,2,3"], ["x=1", "x=2"]])
def test_an_ambiguous_input_is_refused(inputs):
    with pytest.raises(InputError, match=r"a list, a range or a decimal|given twice"):
        read_sources(inputs)


def test_a_stored_run_s_inputs_mean_what_they_did_then():
    found = read_sources(as_stored(["x=1", "x=[0, 5]", "y=2"]))
    assert found == {"x": Values(0, 5), "y": Values(2, 2)}


def test_trtexec_s_shapes_override_its_opt_shapes():
    typed = translate(["--loadEngine=m", "--optShapes=a:1,b:1", "--shapes=a:2"]).typed
    assert [each.shapes for each in flag_parsing.run_settings(typed)] == [{"a": (2,), "b": (1,)}]


_VALUES = st.text("x19:=,/%-.esmGiB ", max_size=8) | st.sampled_from(["nan", "1e999s", "9" * 30])


@settings(max_examples=1000)
@given(st.sampled_from(list(FLAGS.values())), _VALUES)
def test_any_value_gives_settings_or_a_clear_error(flag, text):
    with suppress(InputError):
        for each in (*flag_parsing.run_settings({flag: [text]}), flag_parsing.compare_settings({flag: [text]})):
            assert codec.decode(type(each), codec.encode(each)) == each
            assert from_paths(type(each), changed(each)) == each


@settings(max_examples=500)
@given(
    st.sampled_from(["memPoolSize", "loadInputs", "weightStreamingBudget", "duration", "percentile", "avgRuns"]),
    _VALUES,
)
def test_any_trtexec_value_gives_settings_or_a_clear_error(name, text):
    with suppress(InputError):
        assert flag_parsing.run_settings(translate(["--onnx=m.onnx", f"--{name}={text}"]).typed)


def test_every_setting_has_a_flag():
    def paths(settings):
        for name, value in vars(settings).items():
            nested = dataclasses.is_dataclass(value)
            yield from (f"{name}.{path}" for path in paths(value)) if nested else [name]

    derived = {"tolerance.scaled", "tolerance.rtol_given", "load.timed_requests", "load.trace_laps"}
    assert sorted(flag.field for flag in flags.RUN) == sorted(set(paths(RunSettings())) - derived)
    assert sorted(flag.field for flag in flags.COMPARE) == sorted(
        set(paths(CompareSettings())) - {"gates_waits"}  # and this from --gate
    )
