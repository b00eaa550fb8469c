"""profile.npz: a measured bore, kept so that any capsule can be judged without reading the cloud again."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from trainer.data.survey import Survey
from trainer.errors import reading
from trainer.files import replacing, require_known_format
from trainer.io.clouds import Cloud
from trainer.shaft.axis import Centreline, sample
from trainer.shaft.blockers import PassBlocker
from trainer.shaft.migrations import migrate_profile_fields
from trainer.shaft.profile import Profile
from trainer.shaft.wall_map import Grid

FORMAT = 4
PREVIEW_POINTS = 60_000


@dataclass(frozen=True)
class Measurement:
    """`preview` is a sample of the cloud."""

    profile: Profile
    survey: Survey
    preview: Cloud

    @classmethod
    def of(cls, profile: Profile, survey: Survey, cloud: Cloud) -> "Measurement":
        return cls(profile, survey, cloud[sample(np.arange(len(cloud)), PREVIEW_POINTS)])

    def save(self, path: Path) -> None:
        grid, fields = self.profile.grid, {name: getattr(self.profile, name) for name in Profile.__annotations__}
        fields |= {"grid": [grid.top, grid.rows, grid.columns], "survey": asdict(self.survey), "format": FORMAT}
        fields["pass_blockers"] = [blocker.to_json() for blocker in self.profile.pass_blockers]
        fields |= asdict(grid.centreline) | vars(self.preview)
        arrays: Any = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
        with replacing(path) as draft:
            np.savez(draft, rest=json.dumps({name: fields[name] for name in fields if name not in arrays}), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Measurement":
        with reading(path, "a measured profile", BadZipFile, ZlibError), np.load(path) as file:
            fields: Any = dict(file)
            fields |= json.loads(str(fields.pop("rest")))
            stored_format = fields.pop("format")
            require_known_format(path, stored_format, FORMAT)
            fields = migrate_profile_fields(fields, stored_format)
            fields["pass_blockers"] = tuple(map(PassBlocker.from_json, fields["pass_blockers"]))
            grid = Grid(Centreline(fields.pop("depths"), fields.pop("circles")), *fields.pop("grid"))
            survey, preview = Survey(**fields.pop("survey")), Cloud(fields.pop("points"), fields.pop("colours"))
            return cls(Profile(grid, **fields), survey, preview)
