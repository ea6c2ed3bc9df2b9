"""Every Python snippet of the manual runs, and so does every example."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fastcvx as fc

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
# The public data files that an example takes as arguments.
ARGUMENTS = {
    "chunking.py": ["conll2000.train.txt", "conll2000.test.txt"],
    "raisin.py": ["raisin.csv"],
}


@pytest.fixture(autouse=True)
def _empty_folder_and_no_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", lambda: None)
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if SNIPPET.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.name,
)
def test_snippets_run_from_top_to_bottom(page):
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for snippet in SNIPPET.finditer(text):
        padding = "\n" * text.count("\n", 0, snippet.start(1))  # Keeps the page's line numbers.
        exec(compile(padding + snippet[1], str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^):#]+)[)#]", prose)
    manual = [target for target in targets if target.endswith((".md", ".png"))]
    assert [target for target in manual if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs_and_reports(script, request, monkeypatch, capsys):
    files = [request.getfixturevalue("data_dir") / name for name in ARGUMENTS.get(script.name, [])]
    monkeypatch.setattr(sys, "argv", [str(path) for path in (script, *files)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def test_the_api_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    modules = {"fc": fc} | {f"fc.{name}": getattr(fc, name) for name in fc._SUBMODULES}
    public = {f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__}
    assert set(re.findall(r"^- `([\w.]+)", reference, re.MULTILINE)) == public
