"""Time `inspect` on a capture, then score its test views."""

import argparse
import json
from pathlib import Path

from timing import trainer, training_speed

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--capsule", required=True)
    parser.add_argument("--test", action="store_true", help="also score the test views")
    options = parser.parse_args()
    result = trainer("inspect", options.capture, "--out", options.out, "--capsule", options.capsule)
    stages = json.loads((options.out / "run.json").read_text())["stages"]
    result |= {name: stage["seconds"] for name, stage in stages.items()} | {"rays_per_s": training_speed(options.out)}
    if options.test:
        trainer("test", options.out)
        result["test_psnr"] = round(json.loads((options.out / "metrics.json").read_text())["psnr"], 1)
    print(json.dumps(result))
