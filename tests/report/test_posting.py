"""A report that is posted tells nothing of the machine's users."""

from dataclasses import replace

import pytest

from tests import results
from trtbench.report.formats import registry
from trtbench.spec.result import Engine, Failure, Layer, Result
from trtbench.spec.warnings import notice


def private(path, name="net", host="alice-laptop", **fields):
    run = results.profiled_run(name, engine=Engine(path=path), **fields)
    return replace(run, environment=replace(run.environment, host=host))


@pytest.mark.parametrize("format", ["markdown", "html", "junit"])
@pytest.mark.parametrize(
    "path",
    [
        "/home/alice/net.engine",
        "/lustre/alice smith/models/net.engine",
        "C:\\Users\\alice\\net.engine",
        "../../alice/net.engine",
    ],
)
def test_no_path_and_no_host(format, path):
    warnings = [notice("cache-not-saved", "Cannot write /home/alice/.cache/trtbench/a.cache: full.")]
    run = private(path, warnings=warnings, settings={"inputs": ["x=/nfs/alice/x.npy"]})
    messages = [f"/any/alice smith/{name} does not exist." for name in ("b.engine", "samples")]
    messages += ["/any/alice smith/net.py raised KeyError.", "/builds/alice/set is empty."]
    several = Result(
        runs=[replace(run, name=path), private(path.replace("net", "b/net"), host="alice-2")],
        base_runs=[private("/home/alice/old/net.engine")],
        failures=[Failure(name="b", message=message, exit_code=2) for message in messages],
        warnings=[notice("node-lost", "The node alice-3:1f2e was lost.")],
    )
    for result in (Result(runs=[run]), several):
        text = registry.render(result, format, details=True)
        assert "alice" not in text
    assert "b.engine does not exist" in text
    assert path in registry.render(several, "table", details=True).replace("\n", "")


def test_a_path_within_the_project_and_a_layer_s_name_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = private(str(tmp_path / "models" / "net.engine"), layers=[Layer(name="/data/Conv", ms=1)])
    text = registry.render(Result(runs=[run]), "markdown", details=True)
    assert " models/net.engine" in text
    assert "/data/Conv" in text


def test_inspect_s_markdown(host, tmp_path_factory):
    model = host.copy(host.onnx("mlp"), tmp_path_factory.mktemp("alice") / "m.onnx")
    assert "alice" not in host.cli("inspect", model, "--format=markdown").stdout


@pytest.mark.parametrize("name", ["www.example.com", "WWW.example.com", "GH-3", "gh-3"])
def test_a_name_becomes_no_link(name):
    assert name not in registry.render(Result(runs=[results.run(name)]), "markdown")
