"""Count real verdicts on seeded random clouds with exact truth. Exits 1 if a target is missed."""

import json
import sys
import time
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path

from trainer.evaluation.cloud_verdicts import score_cloud, summarize_scores
from trainer.simulation.random_clouds import FEATURES

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=300_000, help="seeds under 300,000 were used in development")
    parser.add_argument("--count", type=int, default=1008)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="one line of JSON for each cloud")
    options, scores = parser.parse_args(), []
    with options.out.open("w", buffering=1) as file:
        for seed in range(options.first_seed, options.first_seed + options.count):
            scores.append(score_cloud(seed))
            print(json.dumps(asdict(scores[-1])), file=file)
    for feature in FEATURES:
        print(feature, *summarize_scores([score for score in scores if score.feature == feature]).values())
    summary = summarize_scores(scores)
    print(json.dumps(summary | {"cpu_seconds": round(time.process_time())}))
    sys.exit(
        summary["false_passes_above_limit"] > 0
        or summary["within_uncertainty"] < 0.95 * len(scores)
        or summary["passes_where_allowed"] < 0.9 * summary["sampling_allows_pass"]
    )
