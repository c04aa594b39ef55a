import re

import pytest

from absa_fl.config.flat import FlatSettings
from absa_fl.config.presets import PRIVATE, SECURE_ONLY
from absa_fl.config.resolve import from_run_config, resolve_settings, settings_text, to_run_config
from absa_fl.core.errors import AbsaError
from tests.support.files import CASES
from tests.support.runs import ROOT


def test_flags_beat_the_config_which_beats_the_preset(tmp_path):
    (tmp_path / "c.toml").write_text('preset = "Quick"\nBatch-Size = 8\nseed = 1\n')
    settings = resolve_settings({"seed": 2}, tmp_path / "c.toml")
    assert (settings.optimizer.learning_rate, settings.schedule.batch_size, settings.seed) == (
        1e-4,
        8,
        2,
    )


def test_own_data_gets_the_best_preset_and_a_node_each():
    own, default = resolve_settings({"data": ["a", "b"]}), resolve_settings({})
    assert (own.preset, own.federation.nodes, default.preset, default.federation.nodes) == (
        "best",
        2,
        "paper",
        3,
    )


def test_secure_mode_leaves_out_the_presets_layer_decay():
    secure = {"preset": "best", "mode": "secure"}
    assert resolve_settings({"preset": "best"}).optimizer.layer_decay == 0.9
    assert resolve_settings(secure).optimizer.layer_decay == 1
    with pytest.raises(AbsaError, match="layer-decay is for split mode"):
        resolve_settings(secure | {"layer_decay": 0.9})


@pytest.mark.parametrize(
    ("given", "invited", "message"),
    [
        ({"benchmark": "lap"}, None, "one of LAP14, REST14, TWITTER"),
        ({"benchmark": "lap14", "data": ["a"]}, None, "exclude each other"),
        ({"dev_share": 0}, 3, "for simulations"),
    ],
)
def test_a_benchmark_or_dev_share_out_of_place(given, invited, message):
    with pytest.raises(AbsaError, match=message):
        resolve_settings(given, invited=invited)


def test_every_fault_is_listed_at_once(tmp_path):
    config = 'lerning-rate = 1\nnodes = 0\nepochs = true\npreset = "x"\nwarmup = nan\ndata = "a"'
    (tmp_path / "c.toml").write_text(config)
    with pytest.raises(AbsaError) as caught:
        resolve_settings({}, tmp_path / "c.toml")
    assert "Did you mean learning-rate?" in str(caught.value)
    named = set(re.findall(r"^  ([\w-]+):", str(caught.value), re.MULTILINE))
    assert named == {"lerning-rate", "nodes", "epochs", "preset", "warmup", "data"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_stored_settings_read_back_as_a_config(encoding, tmp_path):
    settings = resolve_settings({"preset": "quick", "data": ['caf\u00e9 "1".txt'], "window": 4})
    (tmp_path / "c.toml").write_text(settings_text(settings), encoding, newline="\r\n")
    assert resolve_settings({}, tmp_path / "c.toml") == settings


def test_resuming_takes_the_stored_settings_and_refuses_others(tmp_path):
    resume = {"resume": True, "out": tmp_path}
    with pytest.raises(AbsaError, match="no run to resume"):
        resolve_settings(resume)
    (tmp_path / "settings.toml").write_text(settings_text(resolve_settings({"seed": 7})))
    settings = resolve_settings(resume | {"window": 9})
    assert (settings.seed, settings.mode.window, settings.output.resume) == (7, 9, True)
    with pytest.raises(AbsaError, match="seed was 7"):
        resolve_settings(resume | {"seed": 8})


def test_an_empty_run_config_value_is_unset():
    settings = from_run_config({"preset": "", "max-steps": 5, "data": "/a:/b", "config": ""})
    assert (settings.preset, settings.schedule.max_steps, len(settings.datasets.data)) == (
        "best",
        5,
        2,
    )


def test_the_reference_lists_every_setting():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [
        n for n in FlatSettings.model_fields if f"`{n.replace('_', '-')}`" not in reference
    ] == []


def test_reading_options_reach_their_own_data_set_alone():
    given = {"data": ["site.csv", "site.v2.csv"], "encoding": "gbk"}
    settings = resolve_settings(given | {"reading": {"site.v2": {"sheet": "May"}}})
    own, other = settings.datasets.options_for("site.v2"), settings.datasets.options_for("site")
    assert (own.sheet, own.encoding, other.sheet, other.encoding) == ("May", "gbk", None, "gbk")
    with pytest.raises(AbsaError, match=r"reading\.south: the data sets are site, site\.v2"):
        resolve_settings(given | {"reading": {"south": {}}})


@pytest.mark.parametrize("mode", ["split", "secure"])
def test_every_flat_key_lies_in_one_section_and_survives_the_run_config(mode):
    settings = resolve_settings({"mode": mode, "seed": 3, "label_epsilon": 2, "wait": 7})
    parts = [settings.mode, *settings.sections().values()]
    nested = [
        "preset",
        "seed",
        "mode",
        "public_start",
        *(key for part in parts for key in vars(part)),
    ]
    of_secure_mode = {*SECURE_ONLY, *PRIVATE, "proximal_mu", "aggregation"} - {"rank"}
    of_split_mode = {"window", "compare_alone", "train_word_tables"}
    of_other_mode = of_split_mode if mode == "secure" else of_secure_mode
    assert sorted([*nested, *of_other_mode]) == sorted(FlatSettings.model_fields)
    assert from_run_config(to_run_config(settings)) == settings


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ((CASES / "nbsp.toml").read_text(encoding="utf-8"), r"line 1.*no-break space \(U\+00A0\)"),
        ("seed = 1\npreset = “quick”", "line 2.*left double quotation mark"),
        ("batch–size = 8", "en dash"),
        ("preset = quick", "one setting a line"),
        ("preset =", "one setting a line"),
    ],
)
def test_a_character_that_only_looks_right_is_named(config, cause, tmp_path):
    (tmp_path / "c.toml").write_text(config, encoding="utf-8")
    with pytest.raises(AbsaError, match=cause):
        resolve_settings({}, tmp_path / "c.toml")


@pytest.mark.parametrize("lines", [0, 3, 20])
def test_resume_takes_no_defaults_for_settings_that_are_cut_off(lines, tmp_path):
    whole = settings_text(resolve_settings({}))
    (tmp_path / "settings.toml").write_text("\n".join(whole.splitlines()[:lines]))
    with pytest.raises(AbsaError, match=r"settings\.toml is damaged"):
        resolve_settings({"resume": True, "out": tmp_path})


def test_an_earlier_file_decides_on_unmarked_texts_only_for_the_run_that_has_begun(tmp_path):
    text = settings_text(resolve_settings({"data": ["a.csv"], "find_aspects": True}))
    file = tmp_path / "settings.toml"
    file.write_text(re.sub(r"format-version = \d+", "format-version = 8", text))
    resumed = resolve_settings({"resume": True, "out": tmp_path})
    repeated = resolve_settings({}, file)
    assert (resumed.datasets.unmarked, repeated.datasets.unmarked) == ("no-aspect", None)
    assert resumed.trains_word_tables
    assert repeated.trains_word_tables
