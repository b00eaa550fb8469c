"""How far to trust what a field has drawn inside the bore."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from trainer.shaft.unexplained import CELLS_PER_RADIUS, ROOT_VOXELS, clumps

SPECK_VOXELS, HANGING_VOXELS = 12, 150
TIP_SHARE, MAX_SLIP = 0.25, 0.15  # Of a clump's reach, and in radii.


@dataclass(frozen=True)
class Matter:
    """Rendered points, how far inside the wall each is, and the direction of the ray that found it."""

    points: Float[np.ndarray, "point 3"]
    from_wall: Float[np.ndarray, " point"]
    rays: Float[np.ndarray, "point 3"]
    radius: float

    @cached_property
    def _voxels(self) -> tuple[Int[np.ndarray, "voxel 3"], Int[np.ndarray, " point"]]:
        places = np.floor(self.points * CELLS_PER_RADIUS / self.radius).astype(int)
        return np.unique(places, axis=0, return_inverse=True)

    def _clumps(self, block: int, reach: float) -> tuple[Int[np.ndarray, " point"], Int[np.ndarray, " clump"]]:
        """Each point's clump, and each clump's size in voxels."""
        voxels, own = self._voxels
        labels = clumps(voxels, block, reach)
        return labels[own], np.bincount(labels)

    @cached_property
    def sure(self) -> Bool[np.ndarray, " point"]:
        """Not the specks that a field leaves beside a real obstruction. A floating clump must be as large as a rope."""
        labels, sizes = self._clumps(1, 3.5)
        rooted = np.isin(labels, labels[self.from_wall < ROOT_VOXELS * self.radius / CELLS_PER_RADIUS])
        return np.asarray(sizes[labels] >= np.where(rooted, SPECK_VOXELS, HANGING_VOXELS))

    def tips_drawn_back(self) -> Float[np.ndarray, "point 3"]:
        """Each sure clump's tip, moved back along its rays to the depth at which the clump begins.

        All views of a bolt come from one side, so the field can draw it further along them, which makes it shorter.
        """
        labels, tips = self._clumps(3, MAX_SLIP * CELLS_PER_RADIUS)[0], [np.empty((0, 3))]
        for label in np.unique(labels[self.sure]):
            points, reach, rays = (values[labels == label] for values in (self.points, self.from_wall, self.rays))
            tip = (sure := self.sure[labels == label]) & (reach >= (1 - TIP_SHARE) * reach[sure].max())
            ray = rays[tip].mean(0)
            ahead = points[:, 2] * np.sign(ray[2])
            slip = np.clip(np.median(ahead[tip]) - np.quantile(ahead, 0.05), 0, MAX_SLIP * self.radius)
            tips.append(points[tip] - ray * slip / max(abs(ray[2]), 0.5))
        return np.concatenate(tips)
