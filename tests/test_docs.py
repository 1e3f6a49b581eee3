"""Every `python` and `sh` block of the README and the manual runs, in order, in an empty folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"))


CURRENT = {
    f"{page.name} {language}": "\n".join(blocks(page, language))
    for page in PAGES
    for language in ("python", "sh")
    if blocks(page, language)
}
# Programs that were written against a release. Those that are still in the manual run only once.
RELEASED = {
    f"{path.parent.name} {name}": code
    for path in ROOT.glob("tests/fixtures/*/snippets.json")
    for name, code in json.loads(path.read_text(encoding="utf-8")).items()
    if code not in CURRENT.get(name, "")
}


@pytest.mark.parametrize("name", [*CURRENT, *RELEASED])
def test_the_snippets_run(name, tmp_path):
    script = tmp_path / "snippets"
    script.write_text((CURRENT | RELEASED)[name], encoding="utf-8")
    command = [sys.executable] if name.endswith("python") else ["bash", "-e"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MPLBACKEND": "Agg"}
    done = subprocess.run(
        [*command, script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_the_onnx_page_shows_what_is_printed_and_node_prints_the_same(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    if not shutil.which("node") or run("node", "-e", "require('onnxruntime-node')").returncode:
        pytest.skip("onnxruntime-node is not on NODE_PATH")
    page = ROOT / "docs" / "onnx.md"
    in_python = run(sys.executable, "-c", CURRENT["onnx.md python"]).stdout
    in_node = run("node", "-e", *blocks(page, "js")).stdout
    assert 0 < float(in_node) < 1 and in_python == blocks(page, "text")[0] + in_node


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("docs/benchmarks/*.md")], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
