"""Titles, the pull request's comment, and the commit that they name."""

import re
import subprocess
from dataclasses import replace

import pytest

from tests import results
from tests.results import p99_limit, row, run
from trtbench.compare.merging import merged
from trtbench.files.checkout import Checkout, checkout
from trtbench.report.formats.registry import render
from trtbench.spec.result import Failure, Result
from trtbench.spec.warnings import Notice


def suite(runs, **fields):
    return merged([Result(is_suite=True, runs=runs, **fields), Result(is_suite=True, runs=[])])


@pytest.mark.parametrize(
    "result, title, phrase",
    [
        (results.sweep(), "Sweep of net in 3 runs: passed", "Best: net batch=4"),
        (results.suite(), "Runs of good, slow, wrong and 2 more: error", "1 output is wrong"),
        (Result(runs=[run(), run(gpu_ms=3.0)]), "History of resnet18 in 2 runs", "(+50.0%)"),
        (suite([run()]), "Suite of 1 case: not judged", "nothing was compared"),
        (suite([run(limits=[p99_limit(4)])]), "Suite of 1 case: failed", "0 of 1 limit"),
        (
            suite([run()], base_runs=[run()], comparisons=[row(failed=False)]),
            "Suite of 1 case: regressed, which was allowed",
            "--fail-on never",
        ),
    ],
)
def test_a_report_opens_with_what_it_is_and_what_it_found(result, title, phrase):
    heading, _, finding, *_ = render(result, "markdown").splitlines()
    assert heading == f"### {title}" and phrase in finding
    assert re.search(f"<h1>{title}</h1>\n.*{re.escape(phrase)}", render(result, "html"))


@pytest.mark.parametrize("slower", [1, 10_000])
def test_a_comment_fits_and_counts_what_it_cuts(slower):
    template = run()
    names = [f"模型 {i}" for i in range(10_000)]
    runs = [replace(template, name=name) for name in names]
    rows = [row(name, verdict="same", failed=False) for name in names[slower:]]
    rows += map(row, names[:slower])
    lost = [Failure(name="huge", message="@" * 10**5, exit_code=1)]
    result = suite([*runs, *results.suite().runs], base_runs=runs, comparisons=rows, failures=lost)
    text = render(result, "markdown")
    assert 60_000 < len(text.encode()) < 65_536
    assert text.count("<details>") == text.count("</details>") == 3
    top = text.partition("<details>")[0]
    assert f"{slower:,} of 10,000 compared cases regressed" in top
    assert re.findall(r"FAILED:\*\* (\w+)", top) == ["slow", "wrong", "huge"]
    cut = sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) more lines", top))
    assert top.count("**regressed**") + cut == slower
    assert "GPU time within 2% of base, GPU time p99 at most 3.000 ms" in top


def test_a_warning_of_one_side_names_it():
    old, both, new = (Notice(code="throttled", message=f"{letter}.") for letter in "ABC")
    result = suite([run(warnings=[both, new])], base_runs=[run(warnings=[old, both])])
    assert re.findall("warning: (.*)", render(result, "table")) == ["base: A.", "B.", "new: C."]


def test_details_fit_a_step_summary():
    runs = [run(f"{'模型' * 200} {i}") for i in range(1500)]
    text = render(suite(runs), "github-summary", details=True)
    assert 900_000 < len(text.encode()) < 1 << 20
    assert "left out to fit a step summary" in text


def test_details_cuts_nothing_and_a_case_with_no_base_has_a_row():
    runs = [run(f"net {i}") for i in range(1000)]
    result = suite(runs, base_runs=[run("net 0", engine=run("old").engine)])
    assert "left out" in render(result, "markdown")
    text = render(result, "markdown", details=True)
    assert "left out" not in text and "| net 0 | old.engine | net 0.engine |" in text
    assert re.search(r"net 999 +2\.000", render(result, "table"))


def git(folder, *words):
    user = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    return subprocess.check_output(["git", *user, *words], cwd=folder, text=True).strip()


def commit(folder, branch):
    for line in ("init", f"checkout -b {branch}", "commit --allow-empty -m x"):
        git(folder, *line.split())
    return git(folder, "rev-parse", "HEAD")


@pytest.mark.parametrize(
    "key, variables, branch",
    [
        ("GITHUB_SHA", {"GITHUB_REF": "refs/pull/1/merge", "GITHUB_HEAD_REF": "a/b"}, "a/b"),
        ("GITHUB_SHA", {"GITHUB_REF": "refs/tags/v1", "GITHUB_HEAD_REF": ""}, None),
        ("CI_COMMIT_SHA", {"CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "a/b"}, "a/b"),
    ],
)
def test_ci_s_variables_apply_only_to_its_own_commit(tmp_path, monkeypatch, key, variables, branch):
    monkeypatch.chdir(tmp_path)
    variables = dict(variables)
    monkeypatch.setattr("os.environ", variables)
    assert checkout() == Checkout()
    variables[key] = "abc"
    assert checkout() == Checkout("abc", branch)
    sha = commit(tmp_path, "own")
    git(tmp_path, "checkout", "--detach")
    assert checkout() == Checkout(sha)
    variables[key] = sha
    assert checkout() == Checkout(sha, branch)


def test_a_baseline_and_a_shard_keep_their_commits(standin):
    (standin.folder / "s.toml").write_text(f"[[case]]\nmodel = '{standin.engine('mlp')}'")
    old = commit(standin.folder, "old")
    standin.cli("suite", "s.toml", "--save-baseline=base.json")
    new = commit(standin.folder, "new")
    standin.cli("suite", "s.toml", "--baseline=base.json", "--threshold=5%", "-o", "1.json")
    standin.cli("suite", "s.toml", "--shard=2/2", "-o", "2.json")
    text = standin.cli("show", "1.json", "2.json", "--format=markdown").stdout
    assert text.startswith("### Suite of 1 case: passed") and "Differs" not in text
    assert re.search(f"Measured.*{new[:10]} on new\n\n.*Baseline.*{old[:10]} on old", text)
