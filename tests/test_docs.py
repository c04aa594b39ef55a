"""The manual's commands and programs, run as written but with fewer steps."""

import csv
import re
import shlex
import shutil
import tomllib

import pytest

from absa_fl.config.resolve import resolve_settings
from absa_fl.data.columns import USUAL_NAMES
from absa_fl.insights.theme_file import read_theme_file
from tests.support.runs import ROOT, code_blocks, command, last_weights, metrics

# Small files get many epochs, which add time here and show nothing more.
SHORTER = {
    "simulate (?!--resume)": "simulate --epochs 1 --max-steps 2 ",
    "base": "base --max-steps 2",
    "adapt ": "adapt --config short.toml ",
    "distill ": "distill --epochs 1 --sentences 100 ",
    "audit ": "audit --examples 10 --canaries 10 --epochs 1 ",
}


def commands(page, containing=""):
    """Return the page's `absa-fl` lines, from the blocks that have this text."""
    blocks = [block for block in code_blocks(f"docs/{page}.md", "sh") if containing in block]
    return re.findall(r"^absa-fl .*", "".join(blocks).replace("\\\n", ""), re.MULTILINE)


def run(lines):
    said = ""
    assert lines
    for line in lines:
        for start, shorter in SHORTER.items():
            line = re.sub(f"^absa-fl {start}", f"absa-fl {shorter}", line)
        done = command(*shlex.split(line, comments=True)[1:])
        assert done.returncode == 0, f"{line}\n{done.stderr}"
        said += done.stdout
    return said


@pytest.mark.slow
def test_the_tutorial_and_whether_joining_its_run_pays(clone):
    said = run(commands("data") + commands("training", "runs/tutorial"))
    (shown,) = code_blocks("docs/training.md", "text")
    assert shown in said
    with (clone / "runs/summary.csv").open(encoding="utf-8-sig") as summary:
        mentions = {row["aspect"]: row["mentions"] for row in csv.DictReader(summary)}
    assert mentions == {"battery": "9", "screen": "9"}

    (clone / "short.toml").write_text("epochs = 1")
    assert "adapted against alone" in run(commands("joining", "runs/tutorial"))
    datasets = metrics(clone / "runs/tutorial")["datasets"]
    assert [bool(scores["alone"] and scores["folds"]) for scores in datasets.values()] == [True] * 3
    assert metrics(clone / "runs/second")["datasets"]["hotels"]["earlier"]


@pytest.mark.slow
def test_the_readmes_model_serves_the_other_pages(clone, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(clone / "cache"))
    (session,) = code_blocks("README.md", "console")
    lines = re.findall(r"in-venv (absa-fl .*)", session.replace(" --download", ""))
    assert "extract base" in run(lines)
    assert set(commands("training", "absa-fl base")) <= set(lines)
    run(commands("prediction") + commands("joining", "suggest base") + commands("insights"))
    (clone / "exports").mkdir()
    shutil.copy(clone / "examples/reviews.csv", clone / "exports")
    assert "20 rows have results" in run(commands("large-jobs")[:1] * 2)
    for output in ("aspects.csv", "student/model/model.json", "to-label/sheet.xlsx"):
        assert (clone / "runs" / output).exists()
    assert "900 reviews" in (clone / "runs/insights.html").read_text(encoding="utf-8")


def test_the_training_page_finds_aspects_and_trains_topics(clone):
    run(commands("training", "--find-aspects") + commands("training", "absa-fl topics"))
    datasets = metrics(clone / "runs/hotels")["datasets"]
    assert [bool(scores["test"]["triplets"]) for scores in datasets.values()] == [True, False]


def test_the_training_pages_rule_runs_on_unequal_nodes(clone):
    (clone / "momentum.py").write_text(*code_blocks("docs/training.md", "python"))
    run([f"{line} --rank 2" for line in commands("training", "--partition")])
    assert len(metrics(clone / "runs/skewed")["nodes"]) == 6


@pytest.mark.slow
def test_the_privacy_pages_audit(clone):
    run(commands("privacy"))
    assert (clone / "runs/audit.html").exists()


def test_the_deployment_pages_federation_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = run([line for line in commands("deployment") if line.startswith("absa-fl federation")])
    assert said.endswith("Invited  hills, north, west\nRevoked  south\n")


def test_the_python_page(clone, capsys):
    program = "".join(code_blocks("docs/python.md", "python"))
    exec(program.replace('preset="quick"', 'preset="quick", max_steps=2'), {"__name__": "notebook"})
    assert "epoch 1: dev F1 0." in capsys.readouterr().out
    assert "memory.gate.weight" in last_weights(clone / "runs/gated")


def test_the_insights_page_has_a_valid_theme_file(tmp_path):
    (tmp_path / "themes.toml").write_text(*code_blocks("docs/insights.md", "toml"))
    assert read_theme_file(tmp_path / "themes.toml").themes["Waiting time"] == ["wait"]


def test_the_reference_has_a_valid_config():
    (config,) = code_blocks("docs/reference.md", "toml")
    given = {key.replace("-", "_"): value for key, value in tomllib.loads(config).items()}
    assert resolve_settings(given).preset == "quick"


def test_the_data_page_has_the_column_names_and_a_valid_config():
    page = (ROOT / "docs/data.md").read_text()
    for role, ranks in USUAL_NAMES.items():
        (listed,) = re.findall(rf"^\| `{role}` \| (.*) \|$", page, re.MULTILINE)
        assert listed.replace(" ", "").replace(",", " ") == ";".join(ranks)
    config, _ = code_blocks("docs/data.md", "toml")
    settings = resolve_settings(tomllib.loads(config))
    assert settings.datasets.options_for("south").labels["3"] == "negative"
    assert not settings.datasets.options_for("north").labels


def test_the_contributors_task_trains(clone):
    exec("".join(code_blocks("CONTRIBUTING.md", "python")), {"__name__": "notebook"})
    assert metrics(clone / "runs/subjectivity")["polarities"] == ["objective", "subjective"]
    assert last_weights(clone / "runs/stars")["span_heads.stars.bias"].shape == (5,)


def test_every_link_and_every_named_file_of_the_manual_exists():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"
        for path in re.findall(
            r"`((?:absa_fl|\w+_app|tests|benchmarks)/[\w/.]*)`", page.read_text()
        ):
            assert (ROOT / path).exists(), f"{page.name}: {path}"
