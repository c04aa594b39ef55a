"""Are 100 suggested texts worth more than 100 random ones?

    absa-fl simulate --find-aspects --preset quick --download --out runs/finder
    python -m benchmarks.suggestions runs/finder runs/suggestions

The model knows laptops and restaurants. For each DMASTE domain with a train file, that file is the
heap of raw reviews, and its makers' marks stand in for an owner's corrections. The model is
fine-tuned on the chosen reviews, and scored on the domain's test file. Doubtful reviews are long
ones, so there is also a random choice with as many words.
"""

import argparse
import random
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from absa_fl.adaptation.plan import adapting
from absa_fl.data.document import POLARITIES
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import REVIEWS, Source
from absa_fl.inference.predictor import Predictor
from absa_fl.labelling import selection
from absa_fl.reproduction import small_sites as sites
from absa_fl.simulation.trials import Trials, load_to_score, score
from absa_fl.tasks.comparison import Paired, compare, margin_of_mean

COUNT = 100
_TRAINING = {"dev_share": 0, "epochs": 3, "learning_rate": 1e-4}


def words(review: str) -> int:
    return len(review.partition("####")[0].split())


def choices(model: Path, domain: str, seed: int) -> dict[str, list[str]]:
    heap = sites.reviews_of(domain, "train")
    rows = Source(sites.domain_folder(domain) / "train.txt", ReadOptions(), REVIEWS)
    candidates = selection.among_reviews(Predictor.load(model, "auto", "fp32", None), rows)
    suggested = [heap[one.line - 1] for one in selection.choose(candidates, COUNT)]
    shuffled, budget = random.Random(seed).sample(heap, len(heap)), sum(map(words, suggested))
    as_long = sum(total <= budget for total in accumulate(map(words, shuffled)))
    return {"suggested": suggested, "random": shuffled[:COUNT], "as many words": shuffled[:as_long]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    sites.check_sites_present()
    trials, paired = Trials(arguments.out / "trials"), dict[str, list[Paired]]()
    for domain in filter(sites.has_train_file, sites.DOMAINS):
        outcomes = {}
        for name, reviews in choices(arguments.model, domain, arguments.seed).items():
            folder = arguments.out / name / domain
            sites.write_site(folder, reviews, sites.reviews_of(domain, "test"))
            given = _TRAINING | {"data": [folder], "seed": arguments.seed}
            settings = adapting(arguments.model, given)
            outcomes[name] = trials.scored(f"{domain}, {name}", settings).only()
            print(f"{domain}, {name}: {len(reviews)} reviews, {sum(map(words, reviews)):,} words")
        outcomes["no labels"] = score(load_to_score(arguments.model, settings), settings).only()
        for name in ("no labels", "random", "as many words"):
            paired.setdefault(name, []).append(Paired.of(outcomes[name], outcomes["suggested"]))

    for name, domains in paired.items():
        each = [compare(one, POLARITIES) for one in domains]
        margin = margin_of_mean(domains)
        print(
            f"{name} {100 * fmean(one.baseline for one in each):.2f}, suggested "
            f"{100 * fmean(one.score for one in each):.2f}, margin {100 * margin:.2f}; gains "
            + ", ".join(f"{100 * one.gain:+.1f}" for one in each)
        )


if __name__ == "__main__":
    main()
