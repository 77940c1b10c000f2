import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from tests import results
from tests.machines import QUICK
from trtbench.errors import InputError
from trtbench.report.formats.dot import render
from trtbench.spec.result import Layer, LayerTensor, Result, Run, Stage
from trtbench.text import visible


def tensors(names, size):
    return [LayerTensor(name=name, shape=[1, size], dtype="fp16") for name in names.split()]


def layer(name, reads, writes, size=4, **fields):
    return Layer(name=name, inputs=tensors(reads, 4), outputs=tensors(writes, size), **fields)


def graph(*layers, **fields):
    return render(Result(runs=[Run(name="net", layers=list(layers), **fields)]))


def edges(text):
    """As `a>b`, or `a~b` where it is not solid. A loose end has a `?`."""
    names = {}
    for node, label, attributes in re.findall(r'^(\w+) \[label="([^\\"]*)(.*)', text, re.M):
        names[node] = f"{label}?" if "dashed" in attributes else label
    arrows = []
    for tail, head, attributes in re.findall(r"^(\w+) -> (\w+) (.*)", text, re.M):
        arrow = "~" if "style" in attributes else ">"
        arrows.append(names[tail] + arrow + names[head])
    return " ".join(arrows)


def test_a_reused_name_links_to_its_latest_earlier_writer():
    layers = [layer("A", "x", "t"), layer("B", "t", "t"), layer("C", "t x", "y")]
    text = graph(*layers, layer("D", "y", "t"), shapes={"x": [1]}, output_shapes={"y": [1]})
    assert edges(text) == "x>A A>B B>C x>C C>D D>t? C>y"
    assert '" 1x4 fp16"' in text


def test_what_is_not_known_is_not_drawn_as_known():
    assert edges(graph(layer("A", "", "t"), layer("B", "t_myl0", ""))) == "t_myl0?>B A>t?"
    parts = [layer(name, "", "t", size=2) for name in "ABC"]
    text = graph(*parts, layer("D", "t", ""))
    assert edges(text) == "C>D B~D A>t?"
    assert r"1x2 fp16\n as 1x4 fp16" in text and "inferred" in text
    stages = [Stage(name="a"), Stage(name="b")]
    text = graph(layer("/a/A", "", "t"), layer("/b/B", "t", ""), stages=stages, shapes={"b.t": []})
    assert edges(text) == "b.t>/b/B /a/A>a.t?"


def test_names_alone_make_a_chain():
    text = render(results.plain())
    assert edges(text) == "x~conv conv~pool pool~copy copy~y" and "tensors are not known" in text
    assert r'"conv\nConvolution, FP16\n1.200 ms, 60.0%"' in text and text.count("octagon") == 1
    assert re.findall(r'fillcolor="\S+ (\S+) 1"', text) == ["0.75", "0.31", "0.12"]
    with pytest.raises(InputError, match="No run has layers"):
        render(results.sweep())


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_any_name_as_text():
    names = [*results.HOSTILE_NAMES, "a\\", r"\N\G\l", "&lt;&#0;", '"]; a -> b; //', "{a|<b>}"]
    runs = []
    for name in names:
        runs.append(Run(name=name, layers=[layer(name, "t", "u", kind=name)], shapes={name: []}))
    runs.append(replace(runs[0], layers=[layer("n" * 10**5, "t" * 10**5, "")]))
    text = render(Result(runs=runs)).encode()
    done = subprocess.run(["dot", "-Tsvg"], input=text, capture_output=True, check=True)
    tags = list(ElementTree.fromstring(done.stdout).iter())
    shown = [tag.text for tag in tags if tag.tag.endswith("text")]
    for name in map(visible, names):
        assert shown.count(name) == (6 if name == names[0] else 4)
    assert sum(tag.get("class") == "cluster" for tag in tags) == len(runs)


def test_run_and_inspect_write_graphs(standin):
    engine = standin.engine("mlp")
    path = standin.folder / "a.dot"
    standin.cli("run", engine, *QUICK, "--layers", "-o", path)
    assert " ms, " in path.read_text()
    standin.cli("inspect", engine, "-o", path)
    assert r"x\ninput" in path.read_text() and " ms" not in path.read_text()
    assert "Add --layers" in standin.error("run", engine, "-o", "a.gv")
    assert "only a graph" in standin.error("inspect", engine, "-o", "a.json")
    assert "needs an engine" in standin.error("inspect", standin.onnx("mlp"), "-o", path)
