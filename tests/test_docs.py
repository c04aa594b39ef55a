"""The manual's commands and programs, run as written."""

import csv
import re
import shlex
import tomllib

from absa_fl.config.resolve import resolve_settings
from absa_fl.data.columns import _USUAL
from absa_fl.insights.theme_file import read_theme_file
from tests.support.runs import ROOT, code_blocks, command, last_weights, metrics


def run_commands(blocks):
    said = ""
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        done = command(*arguments)
        assert (program, done.returncode) == ("absa-fl", 0), done.stderr
        said += done.stdout
    return said


def shortened(commands):
    """Small files get many epochs, which add time here and show nothing more."""
    commands = re.sub(r"simulate (?!--resume)", "simulate --epochs 1 ", commands)
    return commands.replace("absa-fl audit", "absa-fl audit --examples 10 --canaries 10 --epochs 1")


def test_the_tutorial_goes_from_three_files_to_a_page_of_insights(clone):
    said = run_commands(code_blocks("docs/tutorial.md", "sh"))
    assert all(shown in said for shown in code_blocks("docs/tutorial.md", "text"))
    datasets = metrics(clone / "runs/tutorial")["datasets"]
    assert [name for name in datasets if datasets[name]["alone"]] == [
        "films",
        "laptops",
        "restaurants",
    ]
    with (clone / "runs/summary.csv").open(encoding="utf-8-sig") as summary:
        mentions = {row["aspect"]: row["mentions"] for row in csv.DictReader(summary)}
    assert mentions == {"battery": "9", "screen": "9", "keyboard": "5", "price": "1"}
    assert "900 reviews" in (clone / "runs/insights.html").read_text(encoding="utf-8")


def test_the_readmes_own_data_commands(clone):
    blocks = [block for block in code_blocks("README.md", "sh") if "examples/" in block]
    assert "Of 20 reviews" in run_commands(map(shortened, blocks))


def test_the_commands_that_distill(clone):
    teacher = "absa-fl simulate --data examples/laptops.csv --preset quick --max-steps 2"
    run_commands([f"{teacher} --out runs/mine"])
    (commands,) = code_blocks("docs/distillation.md", "sh")
    said = run_commands([commands.replace("--out", "--epochs 1 --out")])
    assert "of the teacher's polarities" in said
    assert "only those that training held out" in said


def test_the_commands_that_find_aspects(clone):
    assert "Saved in runs/aspects.csv" in run_commands(code_blocks("docs/extraction.md", "sh"))
    datasets = metrics(clone / "runs/finder")["datasets"]
    assert [bool(one["test"]["triplets"]) for one in datasets.values()] == [True, False]
    assert "Of 900 reviews" in run_commands(code_blocks("docs/insights.md", "sh"))
    (clone / "themes.toml").write_text(*code_blocks("docs/insights.md", "toml"))
    assert read_theme_file(clone / "themes.toml").themes["Waiting time"] == ["wait"]


def test_the_commands_that_show_whether_joining_pays(clone):
    said = run_commands(map(shortened, code_blocks("docs/joining.md", "sh")))
    assert all(shown in said for shown in ("adapted against alone", "on all rows?", "Chose 10"))
    assert metrics(clone / "runs/second")["datasets"]["hotels"]["earlier"]


def test_the_comparison_of_partitions_and_rules(clone, capsys):
    table, rule = code_blocks("docs/heterogeneity.md", "python")
    (clone / "momentum.py").write_text(rule)
    (commands,) = code_blocks("docs/heterogeneity.md", "sh")
    run_commands([commands.replace("--out", "--max-steps 2 --rank 2 --out")])
    exec(table, {})
    assert capsys.readouterr().out.count("dev F1") == 4


def test_the_deployment_pages_federation_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = "".join(code_blocks("docs/deployment.md", "sh"))
    said = run_commands(re.findall(r"^absa-fl federation .*\n", page, re.MULTILINE))
    assert said.endswith("Invited  east, hills, north, west\nRevoked  south\n")


def test_the_python_manual(clone):
    exec("".join(code_blocks("docs/python.md", "python")), {"__name__": "notebook"})
    assert "memory.gate.weight" in last_weights(clone / "runs/gated")


def test_the_data_page_has_the_column_names_and_a_valid_config():
    page = (ROOT / "docs/data.md").read_text()
    for role, ranks in _USUAL.items():
        (listed,) = re.findall(rf"^\| `{role}` \| (.*) \|$", page, re.MULTILINE)
        assert listed.replace(" ", "").replace(",", " ") == ";".join(ranks)
    (config,) = code_blocks("docs/data.md", "toml")
    settings = resolve_settings(tomllib.loads(config))
    assert settings.datasets.options_for("south").labels["3"] == "negative"
    assert not settings.datasets.options_for("north").labels


def test_the_contributors_task_trains(clone):
    exec("".join(code_blocks("CONTRIBUTING.md", "python")), {"__name__": "notebook"})
    assert metrics(clone / "runs/subjectivity")["polarities"] == ["objective", "subjective"]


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
