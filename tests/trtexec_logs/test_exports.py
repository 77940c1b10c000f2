import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.trtexec_samples import SAMPLES, layer_info, log, profile, run_of, summary, table, times
from trtbench import codec
from trtbench.compare.stored import load
from trtbench.errors import InputError
from trtbench.spec.result import LayerProfile

needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="no real trtexec output here")


def test_times(tmp_path):
    run = run_of(tmp_path, times())
    assert {metric: run.median(metric) for metric in run.metrics} == {
        "pipelined_gpu_ms": 2,
        "trtexec_latency_ms": 2.5,
        "h2d_ms": 0.25,
        "d2h_ms": 0.25,
    }
    assert run.processes[0].samples["pipelined_gpu_ms"] == [1, 2, 2, 3, 2]
    assert (run.name, run.throughput_per_s) == ("saved", 400)
    assert (run.method.tool, run.method.transfers, run.method.graph) == ("trtexec", True, None)


def test_a_long_file_reads_the_same_however_its_rows_are_laid_out(tmp_path):
    text = times([1, 2e-05, 3] * 1000)
    run = run_of(tmp_path, text)
    assert run.processes[0].samples["pipelined_gpu_ms"] == [1, 2e-05, 3] * 1000
    assert run_of(tmp_path, text.replace(" }\n]", ', "note" : "last" }]')) == run


def test_copies_that_were_not_made_are_absent(tmp_path):
    run = run_of(tmp_path, times(copy=0))
    assert set(run.metrics) == {"pipelined_gpu_ms", "trtexec_latency_ms"}
    assert run.method.transfers is False


@pytest.mark.parametrize("compute, kept", [([150, 60, 4, 6], [4, 6]), ([9, 4], [9, 4])])
def test_warm_up_rows_are_dropped_unless_they_are_all_there_is(tmp_path, compute, kept):
    run = run_of(tmp_path, times(compute, copy=0, start=0))
    assert run.processes[0].samples["pipelined_gpu_ms"] == kept
    assert bool(run.warnings) == (kept != compute)


def test_the_key_names_of_early_releases(tmp_path):
    early = times().replace("H2d", "In").replace("h2d", "in").replace("D2h", "Out")
    assert run_of(tmp_path, early.replace("d2h", "out")) == run_of(tmp_path, times())


def test_a_profile_with_names_that_are_not_escaped(tmp_path):
    layers = [('say "a", "b"', 1.0), (r"dir\x", 0.5), ("{ForeignNode[a...b]}\x1e", 0.0)]
    run = run_of(tmp_path, profile(layers).replace('"percentage" : 0', '"percentage" : -nan'))
    assert [(layer.name, layer.ms) for layer in run.layers] == layers
    assert run.layer_profile == LayerProfile(method="profiler", iterations=40)


def test_a_profile_without_medians_gives_averages(tmp_path):
    text = profile([("a", 1.0)]).replace(' "medianMs" : 1,', "")
    assert run_of(tmp_path, text).layers[0].ms == 2


@pytest.mark.parametrize(
    "text", [layer_info(['a "b"', "c"]).replace('\\"', '"'), '{"Layers": ["a "b""\n,"c"\n],\n"Bindings": ["x"\n]}']
)
def test_layer_information_alone_has_no_times(tmp_path, text):
    run = run_of(tmp_path, text)
    assert [(layer.name, layer.ms) for layer in run.layers] == [('a "b"', None), ("c", None)]
    assert run.layer_profile is None


@pytest.mark.parametrize("make", [times, profile, layer_info])
@pytest.mark.parametrize(
    "dress",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: json.dumps(json.loads(text), sort_keys=True),
        lambda text: text.replace("{", "\x1b[1;39m{\x1b[0m"),
        lambda text: "".join(f"2025-03-14T09:26:53.12Z {line}\n" for line in text.splitlines()),
        lambda text: "".join(f"bench-1  | {line}\n" for line in text.splitlines()),
    ],
)
def test_exports_survive_being_printed_and_saved_again(tmp_path, make, dress):
    assert run_of(tmp_path, dress(make())) == run_of(tmp_path, make())


@pytest.mark.parametrize(
    "text, words",
    [
        (times()[:-3], "cut off"),
        (times()[:400], "cut off"),
        (profile()[:30], "cut off"),
        (layer_info()[:90], "cut off"),
        (times().replace('"computeMs" : 3', '"computeMs" : -3'), "computeMs of row 4 is not"),
        (times().replace('"computeMs" : 3', '"computeMs" : "3"'), "computeMs of row 4 is not"),
        (times().replace('"computeMs" : 3, ', ""), "row 4 has no 'computeMs'"),
        (times([0, 0]), "is zero"),
        (profile([("a", -1)]), "medianMs of layer 1 cannot be -1"),
    ],
    ids=lambda value: value[:12],
)
def test_exports_that_cannot_be_used(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        run_of(tmp_path, text)


PIECES = [b"", b"\n", b'"', b"\\", b"}", b"[", b",", b"-", b"0", b"nan", b"e999", b"9" * 5000]


@pytest.mark.parametrize("make", [times, profile, layer_info, lambda: log(body=summary() + table())])
@given(data=st.data())
def test_damage_gives_a_sound_result_or_an_input_error(tmp_path_factory, make, data):
    content = make().encode()
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        end = start + data.draw(st.sampled_from([0, 1, 5, 80, 5000]))
        piece = data.draw(st.sampled_from(PIECES) | st.binary(max_size=3))
        content = content[:start] + piece + content[end:]
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(content)
    try:
        result = load(path)
    except InputError as error:
        assert "damaged" in error.message
    else:
        assert json.loads(json.dumps(codec.encode(result), allow_nan=False))["runs"]


@needs_samples
def test_real_exports_agree_with_the_summary_that_trtexec_printed():
    printed = json.loads((SAMPLES / "trex_rtx3090.summary.json").read_text())["performance_summary"]
    kinds = ("layers", "times", "profile")
    (run,) = load(*(SAMPLES / f"trex_rtx3090.{kind}.json" for kind in kinds)).runs
    compute = run.metrics["pipelined_gpu_ms"]
    assert [compute.min, compute.max, compute.mean, compute.median] == printed["GPU Compute Time"][:4]
    assert run.throughput_per_s == pytest.approx(printed["Throughput"], rel=1e-5)
    assert {layer.precision for layer in run.layers} == {"fp32"}
    assert sum(layer.reformat for layer in run.layers) == 13


@needs_samples
def test_real_files_of_different_runs_stay_apart():
    outlines = [(run.environment.runtime_version, run.main_metric, len(run.layers)) for run in load(SAMPLES).runs]
    assert outlines == [
        (None, None, 9),
        ("8.0.3", "pipelined_gpu_ms", 0),
        ("10.16.1", "pipelined_gpu_ms", 0),
        ("10.16.1", None, 15),
        (None, "pipelined_gpu_ms", 103),
    ]
