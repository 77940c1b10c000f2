"""One declaration is enough for a metric or a setting to work everywhere."""

import json
from dataclasses import dataclass, replace

import pytest

import trtbench
from tests import results
from trtbench.compare import comparability
from trtbench.report.formats import registry
from trtbench.spec import flag_parsing, flags, metrics, settings
from trtbench.spec.declaration import Flag, Settings, declarations, setting
from trtbench.spec.result import Result
from trtbench.stats import limits

WITH_METRICS = [name for name in registry.NAMES if name not in (*registry.NEED_LAYERS, "triton")]


@pytest.fixture
def wobble(monkeypatch):
    metric = metrics.Metric("wobble_hz", "wobble", "how it shakes", unit="Hz", better="higher")
    monkeypatch.setitem(metrics.METRICS, metric.key, metric)


def run(hertz, name="net"):
    plain = results.run(name, created=f"2026-01-01T00:00:{hertz:02.0f}Z")
    return replace(plain, metrics=plain.metrics | {"wobble_hz": results.summary(hertz)})


@pytest.mark.parametrize("name", WITH_METRICS)
@pytest.mark.parametrize("count", [1, 2])
def test_a_made_up_metric_is_in_every_format(wobble, name, count):
    text = registry.render(Result(runs=[run(12.5, f"net{i}") for i in range(count)]), name)
    assert "wobble" in text.lower()
    assert ("0.08" if name == "github-benchmark" else "12.5") in text  # where smaller is better


def test_a_later_release_s_metric_is_shown_by_its_key():
    assert "wobble_hz" in registry.render(Result(runs=[run(12.5)]), "table")


def test_it_can_be_gated(wobble, tmp_path):
    for name, hertz in (("base", 20), ("new", 10)):
        (tmp_path / name).write_text(registry.render(Result(runs=[run(hertz)]), "json"))
    gate = trtbench.CompareSettings(gate=("wobble_hz",))
    result = trtbench.compare(tmp_path / "base", tmp_path / "new", compare_settings=gate)
    assert (result.exit_code, result.conclusion[:29]) == (1, "new is 50.0% lower in wobble ")


def test_it_can_be_limited(wobble):
    (given,) = flag_parsing.run_settings({flags.BY_NAME["--limit"]: ["wobble_hz.min=15Hz"]})
    checks = [limits.check(run(hertz), given.limits.bounds())[0] for hertz in (20, 10)]
    assert [(each.value, each.passed) for each in checks] == [(18, True), (9, False)]


def test_a_limit_on_any_figure_gets_its_samples_and_its_exit_code(standin):
    (limit,) = standin.run("mlp", "--limit", "enqueue_ms.p99=1ns", code=1)["limits"]
    assert (limit["metric"], limit["statistic"], limit["value"] > 0) == ("enqueue_ms", "p99", True)
    assert "Did you mean 'enqueue_ms'?" in standin.error("run", "m", "--limit", "enqueue=1ms")


def test_a_setting_cannot_leave_its_meaning_out():
    with pytest.raises(TypeError, match="'replay' and 'comparability'"):
        setting(0, Flag("--x", ""), group="advanced", needs=None, rebuild=False)

    @dataclass(frozen=True, kw_only=True)
    class Forgetful(Settings):
        bare: int = 0

    with pytest.raises(TypeError, match="must be declared"):
        declarations(Forgetful)


@pytest.mark.parametrize("declare", [settings._work, settings._timing, settings._loading])
def test_nor_can_it_take_an_unchecked_comparability_from_its_group(declare):
    with pytest.raises(TypeError, match="'comparability'"):
        declare(0, Flag("--x", ""))


def test_each_setting_that_is_judged_as_it_ran_has_something_to_be_judged_by():
    under = {"batch": "shapes", "cuda_graph": "graph", "require_graph": "graph"}
    under |= {"dims": "shapes", "prompt_tokens": "shapes"}
    under |= {"idle_s": "idle_ms", "provider": "runtime"}
    under |= {"load.rate_per_s": "rate", "load.arrivals": "arrivals", "load.max_batch": "max_batch"}
    under |= {"load.max_delay_s": "max_delay_ms", "load.together": "shared_with"}
    as_run = {path for path, each in flags.DECLARED.items() if each.comparability == "as-run"}
    assert {under.get(path, path) for path in as_run} - comparability._ASPECTS.keys() == set()


def test_nothing_that_names_a_file_is_replayed_but_time_stamps():
    assert [each.flag.name for each in flags.DECLARED.values() if each.replay and each.flag.file] == ["--arrivals"]


def test_an_older_result_has_the_default_of_a_setting_that_it_lacks(standin):
    result = standin.json("run", standin.engine("mlp"), "--iterations=3", "--warmup=0s")
    del result["runs"][0]["settings"]["context"]["rtx_graph"]
    standin.write("old.json", json.dumps(result))
    assert standin.json("compare", "old.json", standin.engine("mlp"))["differences"] == []
