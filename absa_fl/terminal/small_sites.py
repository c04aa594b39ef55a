"""The small-sites benchmark's summary, as tables in the terminal."""

from absa_fl.report.tables import points, signed
from absa_fl.reproduction.small_sites.summary import OverSites, SmallSitesSummary, TaskResult
from absa_fl.terminal import console


def show(summary: SmallSitesSummary) -> None:
    seeds = f"seed{'s' * (len(summary.seeds) > 1)} {', '.join(map(str, summary.seeds))}"
    console.say(f"\nPreset {summary.preset}, {seeds}")
    for task, result in summary.tasks.items():
        _show_task(task, result)
    curves = {"reviews at a site": summary.by_reviews, "sites": summary.by_sites}
    for title, curve in curves.items():
        rows = [
            [size, points(one.baseline), points(one.score), signed(one.gain), _interval(one)]
            for size, one in curve.items()
        ]
        console.say()
        console.show_table([title, "alone", "split", "gain in pair F1", "95% interval"], rows)
    console.say(
        "\nMargins and intervals are from a paired test over the test reviews, and leave out the "
        f"variation between seeds. The picture is {summary.picture}"
    )


def _show_task(task: str, result: TaskResult) -> None:
    ways, split = result.against_alone, result.against_alone["split"]
    rows = []
    for site, first in split.sites.items():
        gains = (one.sites[site] for one in ways.values())
        cells = (f"{signed(one.gain)} ± {100 * one.margin:.1f}" for one in gains)
        rows.append([site, f"{first.rows:,}", points(first.baseline), *cells])
    rows.append(["mean", "", points(split.baseline), *(signed(one.gain) for one in ways.values())])
    rows.append(["  95% interval", "", "", *map(_interval, ways.values())])
    measure = next(iter(split.sites.values())).measure
    console.say(f"\nTask {task}: {measure} alone, and the gain over that\n")
    console.show_table(["site", "rows", "alone", *ways], rows)
    memory = result.memory_effect
    console.say(
        f"\nThe topic memory adds {signed(memory.gain)} in split mode ({_interval(memory)})."
    )


def _interval(result: OverSites) -> str:
    return ", ".join(map(signed, result.interval))
