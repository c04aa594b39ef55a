"""The example programs of the released manuals, run on today's code as a user would run them.

`UPGRADE_STEPS` and `SHORTCUTS` hold every change to a program. `ONLY_PARSED` and `NOT_RUN` say
which commands cannot run here. When a program fails, mend the code, or give the upgrade step in
CHANGELOG.md and repeat it here.
"""

import csv
import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from operator import attrgetter
from pathlib import Path

import pytest
from typer.core import TyperCommand

import absa_fl
from tests.release.manuals.programs import FOLDER, stored_pages
from tests.support.files import as_workbook
from tests.support.runs import ROOT, command, json_of

PAGES = stored_pages()
NAMES = tomllib.loads((FOLDER / "names.toml").read_text())

# A pattern and its replacement, for each step in CHANGELOG.md that a program or a name needs.
UPGRADE_STEPS = {
    r"(--)?data-rules( 1)?": "",
    r"^(absa-fl server federation --preset quick)": r"\1 --mode split",
}
# A pattern and its replacement, which save time or stand in for an encoder or a download.
SHORTCUTS = {
    r"^(absa-fl simulate|python run_simulation.py)(?!.*--resume)": r"\1 --max-steps 2",
    r"^(absa-fl simulate.*--mode secure)": r"\1 --rank 2",
    r"^(absa-fl audit)": r"\1 --examples 6 --canaries 0 --epochs 1 --rank 2",
    r"--folds 3": "--folds 2",
    r"^(absa-fl adapt .*)": r"\1 --config two-steps.toml",
    r"^(absa-fl distill .*)": r"\1 --epochs 1 --sentences 100",
    r'(?<=[ (])out="runs/': r'max_steps=2, out="runs/',
    # The `clone` fixture stands in for the encoder of `quick`, and this for all others.
    r"^(absa-fl (simulate|audit)|python run_simulation.py)(?!.*(quick|--resume|--start-from))": (
        r"\1 --encoder tiny-encoder"
    ),
    r"(--preset large)": r"\1 --frozen-layers 1",  # The tiny encoder has two layers.
    r"FacebookAI/roberta-base": "tiny-encoder",
    r" --download| --public-start": "",  # The bundled sample stands in for the public data.
    r"\$CORPUS/\S+|runs/text/\w+.txt": "examples/branches.csv",
    r"(--track mlflow --out runs/tracked)": r"\1-too",  # It is the other example's alternative.
}
# These need other machines, Ray or hours, so today's parser has only to accept them.
# `serve` on loopback and its requests have a test of their own.
ONLY_PARSED = r"absa-fl (server|node|reproduce|serve) |.*(--engine ray|--data FILE| shop )"
# These start other programs than the product, or the scripts behind a figure.
NOT_RUN = (
    r"(\. .venv|pip|pytest|python -m (venv|benchmarks)|tensorboard|export|superlink=|kill"
    r"|flwr|flower-super|curl)"
)

# What a page expects its reader to have: each file or run, and which of `prepared` it is.
GIVEN = {
    "0.2.0/docs/data.md": {"north.csv": "laptops.csv", "south.xlsx": "german.xlsx"},
    "0.2.0/docs/distillation.md": {"runs/mine": "classifier"},
    "0.2.0/docs/extraction.md": {"model.onnx": "finder.onnx"},
    "0.2.0/docs/insights.md": {"runs/finder": "finder"},
    "0.2.0/docs/model-card.md": {"runs/quick": "classifier"},
    "0.2.0/docs/prediction.md": {
        "MODEL": "classifier",
        "model.onnx": "classifier.onnx",
        "pairs.xlsx": "pairs.xlsx",
        "reviews.csv": "reviews.csv",
    },
    "0.2.0/docs/privacy.md": {"reviews.csv": "laptops.csv", "terms.txt": "terms.txt"},
    "0.2.0/docs/reference.md": {"north.csv": "laptops.csv", "south/train.csv": "films.csv"},
    "0.2.0/docs/topics.md": {
        "hotel_reviews.csv": "hotels.csv",
        "airline_reviews/reviews.csv": "reviews.csv",
        "north.csv": "laptops.csv",
        "south.csv": "films.csv",
    },
    "0.2.0/docs/upgrading.md": {"runs/first": "classifier"},  # test_v1_files.py resumes real ones.
    "0.1.0/docs/prediction.md": {"MODEL": "classifier", "model.onnx": "classifier.onnx"},
    "0.1.0/docs/privacy.md": {"reviews.csv": "laptops.csv", "terms.txt": "terms.txt"},
    "0.1.0/docs/python.md": {"runs/python": "classifier"},
    "0.1.0/docs/reference.md": {
        "runs/first": "classifier",
        "north.csv": "laptops.csv",
        "south.csv": "films.csv",
        "new.csv": "hotels.csv",
    },
}
# The command that reads a page's TOML example, which is saved as `example.toml`.
WITH_CONFIG = "absa-fl simulate --config example.toml --out runs/example"
READS_TOML = {
    "0.2.0/docs/data.md": WITH_CONFIG,
    "0.2.0/docs/reference.md": WITH_CONFIG,
    "0.2.0/docs/insights.md": "absa-fl insights runs/finder examples/reviews.csv --themes "
    "example.toml --out runs/example.html",
}


@pytest.fixture(autouse=True)
def stored(own_state):
    """Replace the fixture that copies a release's stored files, which only one page needs."""


@pytest.fixture(scope="module")
def prepared(encoder, lexicon_run, tmp_path_factory):
    """A folder with the files and runs that `GIVEN` names."""
    folder = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("manuals") / "prepared")
    training = ["--data", ROOT / "examples/laptops.csv", "--preset", "quick", "--max-steps", 2]
    json_of("simulate", *training, "--encoder", encoder, "--out", folder / "classifier")
    shutil.copytree(lexicon_run, folder / "finder")
    for run in ("classifier", "finder"):
        json_of("export", folder / run, "--out", folder / f"{run}.onnx")
    with (folder / "films.csv").open(encoding="utf-8-sig") as films:
        pairs = [row[:2] for row in csv.reader(films)]
    graded = [(*pair, 1 + row % 3) for row, pair in enumerate(pairs[1:])]
    sheets = {"2026": [("Kommentar", "Merkmal", "Note"), *graded], "2025": pairs}
    (folder / "german.xlsx").write_bytes(as_workbook(**sheets))
    (folder / "pairs.xlsx").write_bytes(as_workbook(pairs=pairs))
    (folder / "terms.txt").write_text("battery\n")
    return folder


def replaced(program, table):
    for pattern, replacement in table.items():
        program = re.sub(pattern, replacement, program, flags=re.MULTILINE)
    return program


def commands_in(block):
    """Return a block's commands, upgraded, and without prompts, comments and variables in front."""
    code = re.sub(r" *\\\n *", " ", block.code)
    pattern = {
        "sh": r"^(?:\w+=\S+ (?=absa-fl))?(.+?)(?: +#.*)?$",
        "text": r"^(.+?)(?: +#.*)?$",
        "console": r"^\$ (.+)",
        "ini": r"^ExecStart=.*/bin/(absa-fl .+?)(?: \$\$.*)?$",
    }.get(block.language)
    lines = re.findall(pattern, code, re.MULTILINE) if pattern else []
    return [replaced(line.removeprefix("./in-venv "), UPGRADE_STEPS) for line in lines]


def run_command(line):
    program, *arguments = shlex.split(line)
    if program == "python":
        script = [sys.executable, ROOT / arguments[0], *arguments[1:]]
        done = subprocess.run(script, capture_output=True, text=True, timeout=600)
    else:
        assert program == "absa-fl", line
        done = command(*arguments)
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    for output in re.findall(r"--(?:out|summary) (\S+)", line):
        assert Path(output).exists(), f"{line}\nwrote no {output}"
    return done.stdout


def has_key(value, path):
    if isinstance(value, list):
        return not path or any(has_key(item, path) for item in value)
    if not path or not isinstance(value, dict):
        return not path
    return any(has_key(value[key], path[1:]) for key in value if path[0] in (key, "*"))


def missing_from(value, names):
    paths = [name.split(".") for name in names.split()]
    paths = [[*above, key] for *above, keys in paths for key in keys.split(",")]
    return [".".join(path) for path in paths if not has_key(value, path)]


def assert_results(page):
    for source, names in NAMES["results"].get(page, {}).items():
        if source.startswith("absa-fl "):
            missing = missing_from(json.loads(run_command(source)), names)
        elif Path(source).is_dir():
            missing = [name for name in names.split() if not Path(source, name).exists()]
        else:
            with Path(source).open(encoding="utf-8-sig") as file:
                value = list(csv.DictReader(file)) if source.endswith(".csv") else json.load(file)
            missing = missing_from(value, names)
        assert missing == [], source


def runs_here(line):
    return not re.match(f"{ONLY_PARSED}|{NOT_RUN}", line)


def has_something_to_run(page):
    return any(
        block.language in ("python", "toml") or any(map(runs_here, commands_in(block)))
        for block in PAGES[page]
    )


@pytest.fixture
def follow(clone, encoder, prepared):
    """Takes a page, runs its programs in order, and returns the variables of its Python."""
    Path("tiny-encoder").symlink_to(encoder)
    Path("two-steps.toml").write_text("max-steps = 2\n")

    def follow(page):
        for name, source in GIVEN.get(page, {}).items():
            Path(name).parent.mkdir(exist_ok=True)
            copy = shutil.copytree if (prepared / source).is_dir() else shutil.copyfile
            copy(prepared / source, name)
        for block in PAGES[page]:
            if block.code.startswith("def momentum"):
                Path("momentum.py").write_text(block.code)
        variables = {"__name__": "notebook", "absa_fl": absa_fl}
        for block in PAGES[page]:
            lines = commands_in(block)
            if block.language == "python":
                exec(replaced(replaced(block.code, UPGRADE_STEPS), SHORTCUTS), variables)
            elif block.language == "toml":
                Path("example.toml").write_text(replaced(block.code, UPGRADE_STEPS))
                lines = [READS_TOML[page]]
            for line in filter(runs_here, lines):
                run_command(replaced(line, SHORTCUTS))
        assert_results(page)
        return variables

    return follow


def same_probabilities_as_the_model(variables):
    model = absa_fl.load("MODEL", precision="fp32")
    (result,) = model.predict(variables["text"], variables["aspect"])
    found = dict(zip(variables["about"]["polarities"], variables["probabilities"][0], strict=True))
    assert found == pytest.approx(result["probabilities"], abs=1e-4)


def finds_the_aspect(variables):
    assert [*variables["extract"]("the soup was lovely .")] == [("soup", "positive", ["lovely"])]


def judges_both_pairs(variables):
    assert [result["aspect"] for result in variables["results"]] == ["food", "fan"]
    assert variables["results"][0]["start"] == 15


def has_scores_on_the_card(variables):
    assert variables["card"].data.eval_results


# What a page's Python must have computed, beyond the keys and attributes that it reads itself.
PYTHON_CHECKS = {
    "0.2.0/docs/extraction.md": finds_the_aspect,
    "0.2.0/docs/model-card.md": has_scores_on_the_card,
    "0.2.0/docs/prediction.md": same_probabilities_as_the_model,
    "0.2.0/docs/python.md": judges_both_pairs,
    "0.1.0/docs/prediction.md": same_probabilities_as_the_model,
    "0.1.0/docs/python.md": judges_both_pairs,
}


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(has_something_to_run, PAGES)))
def test_a_pages_programs_run(page, follow, capsys):
    variables = follow(page)
    if page in PYTHON_CHECKS:
        PYTHON_CHECKS[page](variables)
    if page == "0.2.0/docs/tracking.md":
        assert "epoch 1 of " in capsys.readouterr().out


@pytest.mark.slow
def test_the_service_answers_the_manuals_requests(lexicon_run, start):
    (serve,), requests, _ = map(commands_in, PAGES["0.2.0/docs/service.md"])
    serve = serve.replace("runs/finder", str(lexicon_run)).replace("--port 8000", "--port 0")
    server = start(*shlex.split(serve)[1:])
    server.until(address := r"127\.0\.0\.1:\d+")
    for request, names in zip(requests, NAMES["service"].values(), strict=True):
        curl = shlex.split(request.replace("localhost:8000", re.search(address, server.said)[0]))
        answer = json.loads(subprocess.check_output([*curl, "--noproxy", "*"], timeout=60))
        assert missing_from(answer["results"], names) == [], request


def test_every_command_is_accepted(monkeypatch):
    monkeypatch.setattr(TyperCommand, "invoke", lambda command, context: None)
    lines = {line for blocks in PAGES.values() for block in blocks for line in commands_in(block)}
    for line in sorted(line for line in lines if line.startswith("absa-fl ")):
        done = command(*shlex.split(line)[1:])
        assert done.returncode == 0, f"{line}\n{done.stderr}"


def test_every_flag_is_accepted(monkeypatch):
    # An unknown flag is refused before `--help` is heeded, and a value's type only afterwards.
    monkeypatch.setattr(TyperCommand, "format_help", lambda command, context, formatter: None)
    for commands, flags in NAMES["flags"].items():
        given = [word for flag in replaced(flags, UPGRADE_STEPS).split() for word in (flag, "x")]
        for name in commands.split(", "):
            done = command(*name.split(), *given, "--help")
            assert done.returncode == 0, f"{name}\n{done.stderr}"


def test_every_setting_is_known(tmp_path):
    keys = [*replaced(NAMES["settings"], UPGRADE_STEPS).split(), "never-a-key"]
    (config := tmp_path / "config.toml").write_text("".join(f"{key} = [[]]\n" for key in keys))
    refusal = command("simulate", "--config", config).stderr
    assert re.findall(r"(\S+): no such setting", refusal) == ["never-a-key"]


def test_every_python_keyword_and_event_field_is_known():
    for name, keywords in NAMES["python"].items():
        signature = inspect.signature(attrgetter(name)(absa_fl))
        assert set(keywords.split()) <= signature.parameters.keys(), name


def test_the_keys_for_flwr_run_are_declared():
    project = tomllib.loads((ROOT / "simulation/pyproject.toml").read_text())
    code = "".join(block.code for blocks in PAGES.values() for block in blocks)
    keys = re.findall(r"([\w-]+)=", " ".join(re.findall(r"--run-config '(.*)'", code)))
    assert keys
    assert set(keys) <= project["tool"]["flwr"]["app"]["config"].keys()
