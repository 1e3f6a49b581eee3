"""Run the lessons, write them as Markdown under docs/course, and build the site in docs/_build.

Needs the `docs` extra. The site also needs npm, once, to fetch KaTeX's fonts.
"""

import argparse
import difflib
import io
import re
import sys
import tempfile
from pathlib import Path

import jupytext
from nbconvert import MarkdownExporter
from nbconvert.preprocessors import ExecutePreprocessor
from PIL import Image
from sphinx.cmd.build import build_main

DOCS = Path(__file__).resolve().parent
COURSE = DOCS / "course"
LESSONS = sorted((DOCS.parent / "tutorials").glob("[0-9][0-9]_*.py"))

# Code that starts like this is not what the lesson teaches, so the page folds it away.
FOLDED = {"@exercise": "How the answer is checked", "fig, ": "Code for the figure"}

TEMPLATE = """
{%- extends "markdown/index.md.j2" -%}
{% block input %}
{% if cell.metadata.summary %}<details><summary>{{ cell.metadata.summary }}</summary>
{% endif %}
```python
{{ cell.source }}
```
{% if cell.metadata.summary %}
</details>
{% endif %}
{% endblock input %}
{% block stream %}
```output
{{ output.text.strip("\\n") }}
```
{% endblock stream %}
{% block data_text scoped %}
```output
{{ output.data["text/plain"] }}
```
{% endblock data_text %}
{% block data_png %}
![{{ output.data["text/plain"] }}](figures/{{ output.metadata.filename }})
{% endblock data_png %}
"""


def heading(lesson: Path) -> tuple[str, str]:
    """A lesson's title and its question: the first two paragraphs."""
    title, question = jupytext.read(lesson).cells[0].source.split("\n\n")[:2]
    return title.removeprefix("# "), " ".join(question.strip("*").split())


def for_page(prose: str) -> str:
    """Turn a notebook's Markdown into the kind that both GitHub and MyST render."""
    prose = re.sub(r"(?ms)^\$\$\n(.+?)\n\$\$$", r"```math\n\1\n```", prose)
    # A real tag is set at the margin, where it runs into the formula on a narrow screen.
    prose = re.sub(r"\\tag\{(.+?)\}", r"\\qquad \\textsf{(\1)}", prose)
    prose = re.sub(r"\]\((\d\d_\w+)\.py\)", r"](\1.md)", prose)
    return prose.replace("](../docs/course/", "](").replace("](../docs/", "](../")


def render(lesson: Path) -> tuple[str, dict[str, bytes]]:
    """Run a lesson. Return its page, and its figures by file name."""
    notebook = jupytext.read(lesson)
    with tempfile.TemporaryDirectory() as folder:
        runner = ExecutePreprocessor(kernel_name="python3", timeout=600, coalesce_streams=True)
        runner.preprocess(notebook, {"metadata": {"path": folder}})

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = for_page(cell.source)
            continue
        for start, summary in FOLDED.items():
            if cell.source.startswith(start):
                cell.metadata.summary = summary
        for output in list(cell.outputs):
            if output.get("name") == "stderr":  # warnings are for whoever builds the page
                print(output.text, file=sys.stderr)
                cell.outputs.remove(output)
            elif "filename" in output.get("metadata", {}):
                output.metadata.filename = f"{lesson.stem[:2]}_{output.metadata.filename}"

    body, resources = MarkdownExporter(raw_template=TEMPLATE).from_notebook_node(notebook)
    title, body = body.strip().split("\n", 1)
    script = f"../../tutorials/{lesson.name}"
    solutions = f"../../tutorials/solutions/{lesson.name}"
    links = ["[All lessons](index.md)"]
    for following in LESSONS[LESSONS.index(lesson) + 1 :][:1]:
        links.append(f"Next: [{heading(following)[0]}]({following.stem}.md)")
    parts = [
        f"<!-- Written by docs/build.py from tutorials/{lesson.name}. Edit that file. -->",
        title,
        f"[Script]({script}) · [Solutions]({solutions}) · [Notation](notation.md)",
        body.strip(),
        " · ".join(links),
    ]
    page = re.sub(r"(?m) +$", "", "\n\n".join(parts))
    # Code keeps its blank lines. Elsewhere the template leaves more than are needed.
    page = re.sub(r"(?ms)(^```.*?^```$)|\n{3,}", lambda match: match[1] or "\n\n", page)
    return page + "\n", resources["outputs"]


def index_page() -> str:
    """The course's index as committed, with its table of lessons brought up to date."""
    rows = ["| Lesson | Question |", "|---|---|"]
    for lesson in LESSONS:
        title, question = heading(lesson)
        rows.append(f"| [{title}]({lesson.stem}.md) | {question} |")
    page = (COURSE / "index.md").read_text(encoding="utf-8")
    return re.sub(r"(?m)^\| Lesson \|.*\n(\|.*\n)*", lambda _: "\n".join(rows) + "\n", page)


def differences(committed: str, fresh: str) -> list[str]:
    """How two pages differ, apart from printed output, which varies with the machine."""
    old, new = (
        re.sub(r"(?ms)^```output\n.*?^```\n+", "", page).splitlines() for page in (committed, fresh)
    )
    return list(difflib.unified_diff(old, new, "committed", "fresh", n=1, lineterm=""))


def is_current(name: str, page: str, figures: dict[str, bytes]) -> bool:
    """Compare a fresh page with the committed one, and print what is stale."""
    path = COURSE / name
    faults = differences(path.read_text(encoding="utf-8"), page) if path.exists() else ["missing"]
    faults += [f"missing {file}" for file in figures if not (COURSE / "figures" / file).exists()]
    if faults:
        print(f"docs/course/{name} is stale. Run docs/build.py.", *faults[:40], sep="\n")
    return not faults


def write(name: str, page: str, figures: dict[str, bytes]) -> None:
    """Write a page, and replace its figures."""
    (COURSE / name).write_text(page, encoding="utf-8")
    (COURSE / "figures").mkdir(exist_ok=True)
    for old in (COURSE / "figures").glob(f"{name[:2]}_*.png"):
        old.unlink()
    for file, png in figures.items():  # a palette makes them much smaller
        image = Image.open(io.BytesIO(png)).convert("RGB")
        image.quantize(256, Image.Quantize.MAXCOVERAGE).save(
            COURSE / "figures" / file, optimize=True
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("lessons", nargs="*", help="such as 02 or 02_fm_forward; all of them by default")
    add("--check", action="store_true", help="write no Markdown; fail if the committed is stale")
    add("--no-site", action="store_true", help="stop after the Markdown")
    add("--site-only", action="store_true", help="build the site from the Markdown as it is")
    add("--output", type=Path, default=DOCS / "_build", help="the folder for the site")
    options = parser.parse_args()

    chosen = []
    for name in options.lessons:
        found = [lesson for lesson in LESSONS if Path(name).stem in (lesson.stem, lesson.stem[:2])]
        if not found:
            parser.error(f"no lesson {name}; choose from {', '.join(p.stem for p in LESSONS)}")
        chosen += found

    if not options.site_only:
        pages = {"index.md": (index_page(), {})}
        for lesson in chosen or LESSONS:
            print(f"Running {lesson.name}", flush=True)
            pages[f"{lesson.stem}.md"] = render(lesson)
        if not options.check:
            for name, page in pages.items():
                write(name, *page)
        elif [name for name, page in pages.items() if not is_current(name, *page)]:
            return 1
    if options.no_site:
        return 0
    status = build_main(["-b", "html", "-E", "-W", "-q", str(DOCS), str(options.output)])
    print(f"The site is at {options.output / 'index.html'}" if status == 0 else "The site failed.")
    return status


if __name__ == "__main__":
    sys.exit(main())
