"""What footage adds to a cloud: where a verdict must reach, and where matter may hide."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Bool, Float

from trainer.cameras import Cameras
from trainer.data.survey import Survey
from trainer.errors import reading
from trainer.files import replacing
from trainer.shaft.blockers import PassBlocker
from trainer.shaft.migrations import migrate_evidence_fields
from trainer.shaft.wall_map import Grid


@dataclass(frozen=True)
class Evidence:
    """The verdict must cover `required_mm` and may cover `allowed_mm`.

    `hidden` points bound wall that something stands in front of. `doubtful` points are places where
    matter may be. Both widen the uncertainty, so they can deny a pass but never cause a fail.
    `pass_blockers` say why obstructions may have been missed altogether.
    At the depths `in_view_mm`, enough frames look at all of the wall.
    """

    required_mm: Float[np.ndarray, " 2"]
    allowed_mm: Float[np.ndarray, " 2"]
    hidden: Float[np.ndarray, "point 3"] = field(default_factory=lambda: np.empty((0, 3)))
    doubtful: Float[np.ndarray, "point 3"] = field(default_factory=lambda: np.empty((0, 3)))
    surface_bound_mm: float = 0.0
    tip_bound_mm: float = 0.0
    pass_blockers: tuple[PassBlocker, ...] = ()
    in_view_mm: Float[np.ndarray, " slice"] | None = None

    def save(self, path: Path) -> None:
        fields: Any = {name: value for name, value in vars(self).items() if value is not None}
        fields["pass_blockers"] = json.dumps([blocker.to_json() for blocker in self.pass_blockers])
        with replacing(path) as draft:
            np.savez_compressed(draft, **fields)

    @classmethod
    def load(cls, path: Path) -> "Evidence":
        with reading(path, "a run's evidence", BadZipFile), np.load(path, allow_pickle=False) as file:
            fields: Any = {name: file[name][()] for name in file}
            if "pass_blockers" in fields:
                fields["pass_blockers"] = json.loads(str(fields["pass_blockers"]))
            fields = migrate_evidence_fields(fields)
            fields["pass_blockers"] = tuple(map(PassBlocker.from_json, fields["pass_blockers"]))
            return cls(**fields)


def spans(
    grid: Grid, watched: Bool[np.ndarray, "row column"], cameras: Cameras, survey: Survey
) -> tuple[np.ndarray, np.ndarray]:
    """The required and the allowed span.

    All of the camera's travel is required, posed or not, except the lead-in that a tilted camera cannot
    see. Wall ahead of the camera's last position is allowed for one radius; further on, its views are too alike.
    """
    radius, depths, looks = grid.centreline.radius, cameras.centres[:, 2], cameras.world_from_camera[:, 2, 2].mean()
    travel, all_round = np.array([depths.min(), depths.max()]), grid.depths[watched.all(1)]
    required = travel.copy()
    for end, outwards in enumerate((-1, 1)):
        lead_in = -outwards * (all_round[-end] - travel[end]) if len(all_round) else np.inf
        if outwards * looks < 0.3 and 0 < lead_in < min(6 * radius, np.ptp(travel)):
            required[end] -= outwards * min(lead_in + 0.25 * radius, np.ptp(travel))
        if survey.unposed_mm[end] > 0.4 * radius:
            required[end] += outwards * survey.unposed_mm[end]
    return required, travel + np.array([-radius, radius])
