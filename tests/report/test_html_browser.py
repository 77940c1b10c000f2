"""The report in headless Chromium, under its own content security policy."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests import results
from trtbench.report.html import render
from trtbench.spec.result import Result
from trtbench.text import visible

from .test_html_layers import worked

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

# A policy binds only what follows it, so a script that goes before it needs no exception.
PROBE = """<script>
const problems = [];
const all = (selector) => [...document.querySelectorAll(selector)];
window.alert = () => problems.push("alert");
addEventListener("error", (event) => problems.push(event.message ?? "load failed"), true);
addEventListener("securitypolicyviolation", (event) => problems.push(event.blockedURI));
addEventListener("load", () => setTimeout(() => {
  const found = (() => { STEPS })();
  problems.push(...performance.getEntriesByType("resource").map((entry) => entry.name));
  document.body.textContent = JSON.stringify({ problems, found });
}, 100));
</script>"""
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --virtual-time-budget=5000 --dump-dom"
)


@pytest.fixture
def browse(tmp_path):
    def visit(result, steps, *flags):
        page = tmp_path / "report.html"
        start = '<meta charset="utf-8">'
        text = render(result).replace(start, start + PROBE.replace("STEPS", steps))
        page.write_text(text, encoding="utf-8")
        command = [
            CHROMIUM,
            *FLAGS.split(),
            "--host-resolver-rules=MAP * ~NOTFOUND",
            *flags,
            f"--user-data-dir={tmp_path / 'profile'}",
        ]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            command.append("--no-sandbox")
        done = subprocess.run([*command, page.as_uri()], capture_output=True, timeout=120)
        body = re.search("<body>(.*)</body>", done.stdout.decode(), re.S)
        assert body, done.stderr.decode()
        seen = json.loads(html.unescape(body[1]))
        assert seen["problems"] == []
        return seen["found"]

    return visit


@pytest.mark.parametrize("example, dark", [(results.sweep, False), (results.comparison, True)], ids=["light", "dark"])
def test_a_page_fits_a_narrow_window_in_its_colour_scheme(browse, example, dark):
    steps = """all("details").forEach((each) => each.open = true);
        const root = document.documentElement;
        return [root.scrollWidth <= root.clientWidth, getComputedStyle(document.body).color];"""
    scheme = f"--blink-settings=preferredColorScheme={int(not dark)}"
    fits, ink = browse(example(), steps, scheme, "--window-size=500,800")
    assert fits and (int(re.search(r"\d+", ink)[0]) > 128) == dark


def test_the_layer_table_sorts_and_filters(browse):
    steps = """const box = all(".sortable")[0], input = box.querySelector("input");
        const names = () => [...box.querySelectorAll("tbody tr")]
          .filter((row) => row.offsetHeight).map((row) => row.cells[3].textContent.slice(0, 5));
        const sort = (column) => (box.querySelectorAll("button")[column].click(), names());
        const filter = (value) => {
          input.value = value;
          input.dispatchEvent(new Event("input"));
          return names();
        };
        return [sort(1), sort(1), sort(0), sort(3), filter("fp16 GEMM"), filter("zz"), filter("")]
          .map((found) => found.join(" ").replace("(not ", "(not"));"""
    assert browse(results.plain(), steps) == [
        "conv pool copy (not (idle",
        "(idle (not copy pool conv",
        "conv pool copy (not (idle",
        "(idle (not conv copy pool",
        "conv",
        "",
        "(idle (not conv copy pool",
    ]


def test_a_history_sorts_by_date(browse):
    runs = [results.run(created=f"2025-{month:02}-01T00:00:00Z") for month in (2, 9, 11)]
    steps = """const box = all(".sortable")[0];
        box.querySelector("button").click();
        return [...box.querySelectorAll("tbody tr")].map((row) => row.cells[0].innerText);"""
    dates = browse(Result(runs=runs), steps)
    assert [date[:7] for date in dates] == ["2025-11", "2025-09", "2025-02"]


@pytest.mark.parametrize("example", [results.hostile, results.hostile_comparison])
def test_hostile_names_stay_text(browse, example):
    names = [*results.HOSTILE_NAMES, '"></title></svg><img src=x onerror=alert(1)>', "{{ 1 }}"]
    steps = """return [all("script, img").length,
        all("td.name").map((c) => c.textContent.trim())];"""
    result = example(names)
    result.runs.insert(0, worked([f"/{name}/Conv" for name in names], name="modules"))
    scripts, cells = browse(result, steps)
    assert scripts == 2
    assert set(map(visible, names)) <= set(cells)


def test_a_module_filters_the_table_by_click_and_by_keys(browse):
    steps = """const names = () => all(".sortable tbody")[0].innerText.match(/\\S*Conv|Add|idle/g);
        const seen = () => [...new Set(names())].join(" ");
        const cell = (path) => all(".cells button").find((x) => x.title.startsWith(path + ":"));
        const click = (button) => (button.click(), seen());
        const press = (key) =>
          document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key }));
        const found = [click(cell("/blocks.1")), click(all(".chosen button")[0])];
        ["ArrowDown", "ArrowRight"].forEach(press);
        found.push(click(document.activeElement), (press("Escape"), seen()));
        all("th button").find((x) => x.textContent === "GFLOP").click();
        return [...found, seen()];"""
    every = "Add /blocks.1/b/Conv /blocks.10/Conv /blocks.1/a/Conv idle"
    assert browse(Result(runs=[worked()]), steps) == [
        *("/blocks.1/b/Conv /blocks.1/a/Conv", every, "/blocks.10/Conv", every),
        "/blocks.1/a/Conv /blocks.10/Conv /blocks.1/b/Conv Add idle",
    ]
