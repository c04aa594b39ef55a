"""Tries settings for `absa-fl reproduce --setting small-sites`, without reading a test file.

    python -m benchmarks.tune_small_sites alone find-aspects=true epochs=16 learning-rate=2e-4

Four domains have a train file, so no site holds their dev files. A trial is scored on those.
`alone` trains each of these four by itself, and `together` trains all eight sites as a federation.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.validation import by_field
from absa_fl.reproduction import small_sites as sites
from absa_fl.simulation.run import simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("who", choices=["alone", "together"])
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--reviews", type=int, default=sites.REVIEWS)
    parser.add_argument("--keep", type=Path, help="A folder for the federation's run.")
    arguments = parser.parse_intermixed_args()
    given = {"preset": "quick", **by_field(dict(one.split("=") for one in arguments.settings))}

    sites.check_sites_present()
    scored = [domain for domain in sites.DOMAINS if sites.has_train_file(domain)]
    scores: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for domain in sites.DOMAINS:
            own = sites.own_reviews(domain, arguments.reviews)
            # A run needs a test file of every site. The scores of the other four are not used.
            test = sites.reviews_of(domain, "dev") if domain in scored else own[:5]
            sites.write_site(Path(scratch, domain), own, test)
        for group in [[one] for one in scored] if arguments.who == "alone" else [sites.DOMAINS]:
            data = [Path(scratch, domain) for domain in group]
            place = {"data": data, "out": arguments.keep or Path(scratch, "run"), "overwrite": True}
            results = simulate(resolve_settings(given | place), download=False).datasets
            scores |= {name: one.test.f1 for name, one in results.items() if one.test}
    each = " ".join(f"{100 * scores[domain]:.1f}" for domain in scored)
    mean = 100 * fmean(scores[domain] for domain in scored)
    print(arguments.who, arguments.reviews, *arguments.settings, f"-> {mean:.2f} ({each})")


if __name__ == "__main__":
    main()
