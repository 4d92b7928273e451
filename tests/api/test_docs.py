"""The manual's examples run. Those that need a cluster or other files are parsed and validated."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from graphs import communities, write_job

import graphmill as gm
from graphmill.cli import app
from graphmill.deploy.workspace import Workspace

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_RUN = r"resources\.workers|append GRAPH|schedule run$"  # it starts Ray, needs other tables, or never ends


def blocks(page):
    """Return the language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(text):
    """Return the arguments of each graphmill command."""
    lines = re.findall(r"^(?:\w+=\S* )*graphmill (.*)", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def follow(page, graphmill):
    """Do what a page says, from top to bottom, and return the names that its Python defines."""
    names = {}
    for language, text in blocks(ROOT / page):
        if language == "python":
            exec(text, names)
        elif named := re.match(r"# (\w+\.yaml)\n", text):
            Path(named[1]).write_text(text)
        for words in commands(text):
            if not re.search(NOT_RUN, " ".join(words)):
                done = graphmill(
                    *(Workspace().records()[-1].run if word == "RUN" else word for word in words)
                )
                assert done.returncode == 0, (words, done.stderr)
    return names


def test_getting_started_gives_what_it_says(graphmill):
    predictions = follow("docs/getting-started.md", graphmill)["predictions"]
    assert predictions.column_names == ["id", "prediction", "score_clean", "score_fraud"]
    assert len(predictions) == 20_000
    assert ("yaml", Path("demo/fraud.yaml").read_text()) in blocks(ROOT / "docs/getting-started.md")
    scores = {record.name: record.metrics["test"]["roc_auc"] for record in Workspace().records()}
    assert [scores["fraud"], scores["no_edges"]] == pytest.approx([0.93, 0.73], abs=0.025)


@pytest.mark.parametrize("page", ["README.md", "docs/jobs.md"])
def test_a_page_can_be_followed_from_tables_to_predictions(page, graphmill):
    write_job(communities(90))
    assert follow(page, graphmill)["result"].metrics["test"]["accuracy"] > 0.5
    assert Path("predictions.parquet").is_file()


def test_retraining_can_be_followed(graphmill):
    write_job(communities(90), "train: {epochs: 2}")
    follow("docs/retraining.md", graphmill)
    lineage = Workspace().registry.of("job")
    assert [change.version for change in lineage.changes()] == [1, 2, 1]
    assert lineage.version(2).started_from == 1
    assert Path("scores.parquet").is_file()


def test_every_command_parses_and_its_overrides_are_settings():
    root, job = typer.main.get_command(app), write_job({})
    found = [words for page in PAGES for _, text in blocks(page) for words in commands(text)]
    assert len(found) > 40
    for words in found:
        command = root
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        gm.Job.load(job, command.make_context("graphmill", words).params.get("overrides") or ())


def test_every_job_is_valid():
    parts = [yaml.safe_load(text) for page in PAGES for language, text in blocks(page) if language == "yaml"]
    files = list(ROOT.glob("examples/*/*.yaml"))
    assert min(len(parts), len(files)) > 10
    for job in [*({"data": {"edges": "e.csv"}, "task": "link_prediction"} | part for part in parts), *files]:
        gm.Job.of(job)


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_settings_page_is_what_the_schema_gives():
    script = "import write_settings; print(write_settings.page(), end='')"
    page = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "docs" / "scripts", text=True)
    assert (ROOT / "docs" / "settings.md").read_text() == page
