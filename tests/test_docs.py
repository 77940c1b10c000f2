"""The examples in the docs and in --help run, and the docs name what exists."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import typing

import numpy as np
import pytest

from benchmarks.graph import Graph
from demo import picture
from tests import reference
from tests.machines import QUICK, ROOT, Machine
from trtbench.models.pipeline import read_pipeline
from trtbench.spec import flags
from trtbench.spec.warnings import Code
from trtbench.trtexec import flags as trtexec_flags

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
TEXT = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
COMMANDS = "run compare capacity debug tune show inspect build init suite trtexec doctor"


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def files(tmp_path_factory, shared):
    machine = Machine("standin", folder := tmp_path_factory.mktemp("examples"), shared)
    g = Graph(np.float32)
    g.output(g.op("GlobalAveragePool", g.input("x", ["n", 3, 224, 224])), "y", ["n", 3, 1, 1])
    bounds = ("--min-shapes=1x3x224x224", "--opt-shapes=1x3x224x224", "--max-shapes=8x3x224x224")
    machine.cli("build", g.save(folder / "model.onnx"), *bounds)
    (folder / "models" / "resnet" / "1").mkdir(parents=True)
    for name in ("old.engine", "new.engine", "models/resnet/1/model.plan"):
        shutil.copy(folder / "model.engine", folder / name)
    shutil.copy(machine.engine("text"), folder / "text.engine")
    (folder / "sentences").mkdir()
    for ids in (np.ones((1, length), np.int64) for length in (5, 20)):
        np.savez(folder / "sentences" / f"{ids.size}.npz", ids=ids, mask=ids)
    shutil.copy(machine.onnx("decoder"), folder / "llm.onnx")
    machine.cli("build", "llm.onnx")
    shutil.copy(machine.engine("counter"), folder / "speech.engine")
    shutil.copy(machine.onnx("encoder"), folder / "encoder.onnx")
    shutil.copy(machine.onnx("listener"), folder / "decoder.onnx")
    (folder / "whisper.toml").write_text(blocks(TEXT["pipelines.md"], "toml")[0])
    (folder / "samples").mkdir()
    for count in (1, 2):
        np.save(folder / "samples" / f"{count}.npy", np.ones((count, 3, 224, 224), np.float32))
    np.save(folder / "image.npy", np.ones((1, 3, 224, 224), np.float32))
    (folder / "bench.toml").write_text(*blocks(TEXT["suites.md"], "toml"))
    for names in (["baseline.json", "history/1.json"], ["result.json", "shard-1.json"]):
        outputs = (f"--output={name}" for name in names)
        machine.cli("run", "model.engine", *QUICK, "--iterations", "100", *outputs)
    exports = ("--exportTimes=times.json", "--exportProfile=profile.json", "--duration=0")
    (folder / "trtexec.log").write_text(machine.cli("trtexec", "--loadEngine=model.engine", *exports).stdout)
    return folder


@pytest.fixture
def reader(standin, files):
    shutil.copytree(files, standin.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    standin.world |= {"launch_us": 2000, "poll_us": 1000}  # so that a run is few inferences
    return standin


def play(machine, lines):
    for line in lines:
        words = shlex.split(line, comments=True)[1:]
        extra = ()
        if words[:2] == ["compare", "old.engine"] and "--resolution" not in words:
            extra = ("--rounds", "3")
        elif words[:2] == ["compare", "model.onnx"]:  # a real CPU against the stand-in's clock
            extra = ("--rounds", "2", "--fail-on", "never")
        machine.cli(*(word.replace("*.json", "1.json") for word in words), *extra)


@pytest.mark.parametrize("page", [name for name in TEXT if "```sh\n" in TEXT[name]])
def test_the_commands_on_a_page(reader, page):
    lines = [line for block in blocks(TEXT[page], "sh") for line in block.splitlines()]
    play(reader, [line for line in lines if line.startswith("trtbench ")])


@pytest.mark.parametrize("command", COMMANDS.split())
def test_help_fits_80_columns_and_its_examples_run(reader, command):
    text = reader.cli(command, "--help").stdout
    whole = reader.cli(command, "--help-all").stdout
    assert max(map(len, (text + whole).splitlines())) <= 80
    assert text.count("\n") <= 50
    assert command != "run" or all(f"  {flag.name}" in whole for flag in flags.RUN)
    examples = text.split("\n\n")[1].replace("\\\n", "").splitlines()
    assert examples[0] == "Examples"
    if command == "suite":
        (reader.folder / "baseline.json").unlink()
    play(reader, [line for line in examples[1:] if "#" not in line])


def test_the_tutorial_on_a_tiny_encoder(reader):
    g = Graph(np.float32)
    rows = []
    for name in ("input_ids", "attention_mask", "token_type_ids"):
        ids = g.input(name, ["batch_size", "sequence_length"], np.int64)
        rows.append(g.op("Gather", g.random((4, 16), 1), ids))
    g.output(g.op("Sum", *rows), "last_hidden_state", ["batch_size", "sequence_length", 16])
    g.save(reader.folder / "minilm.onnx")
    vocabulary = {"[UNK]": 1, "[CLS]": 2, "[SEP]": 3}
    (reader.folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    (loader,) = blocks(TEXT["tutorial.md"], "python")
    (reader.folder / "text.py").write_text(loader.replace(":64]", ":4]"))
    shutil.rmtree(reader.folder / "models")
    (reader.folder / "bench.toml").unlink()
    for line in re.findall(r"^\$ (.*)", TEXT["tutorial.md"].replace(" $on", ""), re.MULTILINE):
        if line.startswith("trtbench "):
            play(reader, [line])
        else:
            subprocess.run(line.split(), cwd=reader.folder, check=True)
    assert (reader.folder / "comment.md").read_text().startswith("### Suite of 1 case")


def test_the_pipelines_on_their_page_are_read(tmp_path):
    for text, stages in zip(blocks(TEXT["pipelines.md"], "toml"), (2, 2), strict=True):
        (tmp_path / "p.toml").write_text(text)
        assert len(read_pipeline(tmp_path / "p.toml")) == stages


def test_the_python_example(reader):
    (source,) = blocks(TEXT["results.md"], "python")
    said = reader.python(source).splitlines()
    assert said[1].startswith("new ")
    assert said[-2:] == ["x", "{'x': [2, 3, 224, 224]} 0"]
    assert len(reader.read_json("b.json")["runs"]) == 1


def test_the_shell_recipe(reader):
    (recipe,) = blocks(TEXT["ci.md"], "bash")
    script = f'trtbench() {{ {shlex.quote(sys.executable)} -m trtbench "$@"; }}\n{recipe}'
    for _ in range(2):
        said = subprocess.check_output(["bash", "-c", script], cwd=reader.folder, env=reader.environment)
    assert said.splitlines()[-1].startswith(b"new ")
    assert len(list(reader.folder.glob("past/*.json"))) == 2


def test_the_json_example_is_a_result(host):
    (host.folder / "example.json").write_text(*blocks(TEXT["results.md"], "json"))
    assert host.json("show", "example.json")["runs"][0]["name"] == "resnet18"


def test_every_flag_in_the_docs_exists():
    ours = {flag.name for flag in (*flags.RUN, *flags.COMPARE, *flags.TUNE)}
    own = "help help-all install-completion show-completion format details baseline save-baseline "
    own += "filter shard resume self-test ray save-onnx base prune against reproducer "
    own += "hold-out"
    ours |= {f"--{name}" for name in (*own.split(), *trtexec_flags.KNOWN)}
    others = "gpus capture-range capture-range-end adapter system-site-packages local-dir "
    others += "address min-nodes threshold-metric body-file edit-last create-if-none "
    others += "nodes ntasks-per-node gpus-per-node exclusive"
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(TEXT.values()))) - ours == {
        f"--{name}" for name in others.split()
    }


def test_the_reference_is_current_and_has_every_warning():
    assert TEXT["reference.md"] == reference.text(), "Run `python -m tests.reference`."
    listed = re.findall(r"^- `(.+?)`: ", TEXT["reference.md"].partition("## Warnings")[2], re.M)
    assert listed == list(typing.get_args(Code))


def test_the_program_s_help_has_each_command_under_a_question(host):
    groups = re.findall(r"^(.+\?)\n((?:  .+\n)+)", host.cli("--help").stdout, re.MULTILINE)
    questions = {}
    for question, rows in groups:
        questions |= dict.fromkeys(re.findall(r"^  (\w+)", rows, re.MULTILINE), question)
    assert sorted(questions) == sorted(COMMANDS.split())
    assert questions["compare"] == questions["suite"] != questions["capacity"]


def test_the_readme_leads_to_every_page():
    assert {"README.md", *re.findall(r"\(docs/(\S+?\.md)", TEXT["README.md"])} == set(TEXT)


@pytest.mark.parametrize("page", [*PAGES.values(), ROOT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)(\S+?)\)", page.read_text(encoding="utf-8")):
        target, _, anchor = link.partition("#")
        text = (page.parent / target if target else page).read_bytes()
        headings = re.findall(r"^#+ (.*)", text.decode(errors="replace"), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings)]


def test_the_readme_shows_the_recorded_result():
    assert picture.draw() == picture.PICTURE.read_text(encoding="utf-8")
