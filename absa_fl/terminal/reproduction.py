"""A grid's summary, as tables in the terminal."""

from absa_fl.data.pinned import BENCHMARKS
from absa_fl.report.tables import OUTSIDE_LABELS, points, signed
from absa_fl.reproduction.summary import Gain, GridSummary, OverSeeds
from absa_fl.terminal import console

_COLUMNS = [*BENCHMARKS, "mean"]


def show(summary: GridSummary, public_start: bool) -> None:
    settings, seeds = summary.settings, summary.seeds
    console.say(
        f"\nPreset {summary.preset} on {summary.encoder}, "
        + (f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {', '.join(map(str, seeds))}")
        + ": the mean and the standard deviation" * (len(seeds) > 1)
    )
    accuracy, macro_f1 = [], []
    for name, row in settings.items():
        accuracy.append([name, *(_figure(row.accuracy.get(column)) for column in _COLUMNS)])
        macro_f1.append([name, *(_figure(row.macro_f1.get(column)) for column in _COLUMNS)])
        published = (
            {"mean": row.paper.five_seeds, "headline": row.paper.headline} if row.paper else {}
        )
        macro_f1 += [
            [f"  paper, {label}", *(points(figures.get(column)) for column in _COLUMNS)]
            for label, figures in published.items()
            if figures
        ]
    for title, rows in (("test accuracy", accuracy), ("test macro-F1", macro_f1)):
        console.say()
        console.show_table([title, *_COLUMNS], rows)
    console.say()
    sizes = {name: count for row in settings.values() for name, count in row.rows.items()}
    console.say(f"Test rows: {', '.join(f'{name} {count:,}' for name, count in sizes.items())}.")
    if final := [name for name, row in settings.items() if row.final_fit]:
        console.say(f"Trained on train and dev, and the last epoch kept: {', '.join(final)}.")
    if chosen := [name for name in settings if name not in final]:
        console.say(f"Dev data chose the epoch: {', '.join(chosen)}.")
    if public_start:
        console.say(OUTSIDE_LABELS)
    if titles := [row.paper.setting for row in settings.values() if row.paper]:
        console.say(f"The papers' rows: {'; '.join(titles)}.")
    if summary.memory_effect:
        _show_effect(summary.memory_effect, len(seeds))


def _show_effect(effects: dict[str, dict[str, Gain]], seeds: int) -> None:
    rows = []
    for name, effect in effects.items():
        rows.append([name, *(signed(effect[column].gain) for column in _COLUMNS)])
        ends = (map(signed, effect[column].interval) for column in _COLUMNS)
        rows.append(["  95% interval", *map(", ".join, ends)])
    console.say()
    console.show_table(["gain over fl", *_COLUMNS], rows)
    console.say(
        "\nThe interval is from a paired bootstrap over test sentences"
        + (" and seeds." if seeds > 1 else ", and leaves out the variation between seeds.")
        + " If it holds 0, the gain can be chance."
    )


def _figure(over_seeds: OverSeeds | None) -> str:
    if over_seeds is None:
        return points(None)
    deviation = over_seeds.deviation
    return points(over_seeds.mean) + ("" if deviation is None else f" ± {points(deviation)}")
