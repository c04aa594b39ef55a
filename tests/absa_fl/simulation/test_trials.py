"""Which trials are trained again, and which are taken from their files."""

from absa_fl.config.resolve import resolve_settings
from absa_fl.core import events
from absa_fl.simulation.trials import Trials
from tests.support.opinions import write_opinion_file
from tests.support.spans import write_lexicon_file


def test_a_trial_is_repeated_only_after_a_change_that_decides_its_result(exact, tmp_path):
    file = write_lexicon_file(tmp_path / "site.csv", 30, seed=0)
    brief = exact | {"data": [file], "max_steps": 1, "dev_share": 0}

    def is_trained(**changes):
        settings, heard = resolve_settings(brief | changes), []
        with events.listening(heard.append):
            Trials(tmp_path / "trials").cross_validate({"Training": settings}, folds=None)
        return events.Info("Training") in heard

    assert is_trained()
    assert not is_trained(window=4)
    assert is_trained(seed=6)
    write_lexicon_file(file, 30, seed=1)
    assert is_trained()
    assert {stored.suffix for stored in (tmp_path / "trials").iterdir()} == {".safetensors"}


def test_a_trial_scores_a_sites_categories_and_is_repeated_when_their_list_changes(
    opinion_run, tmp_path
):
    (site := tmp_path / "site").mkdir()
    write_opinion_file(site / "train.csv", 100, seed=1)
    brief = {"data": [site], "start_from": opinion_run, "max_steps": 1, "learning_rate": 1e-6}
    trials = Trials(tmp_path / "trials")
    for description in ("Soup.", "Soup and wine."):
        (site / "categories.toml").write_text(f'[categories]\nFood = "{description}"')
        (scored,) = trials.cross_validate({"Training": resolve_settings(brief)}, None).values()
        scores = scored.scores()
        assert min(scores.complaints.f1, scores.categories.f1, scores.quads.f1) > 0.8
    assert len([*trials.folder.iterdir()]) == 2
