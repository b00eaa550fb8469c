"""Reconstructs photos with the defaults, times each, and draws them all on one sheet.

PHOTOS holds pictures, or a folder for each toy with a photo.png. Models go to OUT/NAME/toy.glb.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import trimesh
from timing import trainer

from trainer.data.images import resized
from trainer.io.images import list_images, read_image, write_image
from trainer.stages.reconstruct import reconstruct

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--run", type=Path)
    options = parser.parse_args()
    photos = {path.parent.name: path for path in sorted(options.photos.glob("*/photo.png"))}
    rows, seconds = [], []
    for name, photo in (photos or {path.stem: path for path in list_images(options.photos)}).items():
        start = time.perf_counter()
        model = reconstruct([photo], options.out / name, weights=options.run)
        seconds.append(time.perf_counter() - start)
        print(f"{name}: {seconds[-1]:.1f} s, watertight {trimesh.load_mesh(model).is_volume}", flush=True)
        rows.append(resized(read_image(model.with_name("sides.jpg")), 840, 210))
    rows += rows[: len(rows) % 2]
    write_image(options.out / "sheet.png", np.hstack([np.vstack(rows[::2]), np.vstack(rows[1::2])]))
    print(f"With the models loaded: median {np.median(seconds[1:]):.1f} s, longest {max(seconds[1:]):.1f} s")
    weights = ["--run", options.run] if options.run else []
    print("The whole command:", trainer("reconstruct", photo, "--out", options.out / "command", *weights))
