"""Statistical outlier removal that asks the views before it removes anything."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

NEIGHBOURS, DEVIATIONS, WITNESSES = 16, 2.0, 3


def inliers(
    points: Float[np.ndarray, "point 3"], views: Int[np.ndarray, " point"], size: float
) -> Bool[np.ndarray, " point"]:
    """A point stays if its neighbours are as near as usual, or if three views put points in its cube of this `size`.

    So a thin bolt is kept for being seen from several places, however few its points are.
    """
    if len(points) <= NEIGHBOURS:
        return np.ones(len(points), bool)
    cubes = np.unique(
        np.floor(points / size).clip(-(2**19), 2**19).astype(np.int64) @ [1, 2**20, 2**40], return_inverse=True
    )[1]
    seen = np.sort(cubes * (views.max() + 1) + views)
    keep = np.bincount(seen[np.diff(seen, prepend=-1) > 0] // (views.max() + 1))[cubes] >= WITNESSES
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)

    def spacing(chosen: np.ndarray) -> np.ndarray:
        return np.asarray(tree.query(chosen, NEIGHBOURS + 1, workers=-1)[0].mean(1))

    usual = spacing(points[:: len(points) // 20_000 + 1])
    keep[~keep] = spacing(points[~keep]) <= usual.mean() + DEVIATIONS * usual.std()
    return np.asarray(keep)
