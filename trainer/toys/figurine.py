"""A finished toy, and the files and pictures that are made of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float

from trainer import spectra
from trainer.cameras import Lens, bearing, looking_at
from trainer.data.images import resized
from trainer.data.meshes import Mesh
from trainer.data.raster import rasterise
from trainer.errors import reading
from trainer.io.clouds import Cloud, read_cloud, write_ply
from trainer.io.images import to_bytes

UP = np.array([0.0, 1.0, 0.0])


def circling(azimuth_deg: float, elevation_deg: float, distance: float, centre: np.ndarray) -> Float[np.ndarray, "4 4"]:
    """A camera that looks at `centre`. Azimuth 0 is towards +Z, and 90 towards +X."""
    return looking_at(centre + distance * bearing(*np.radians([azimuth_deg, elevation_deg])), centre, UP)


def _add_material(gltf: dict[str, Any]) -> None:
    """Give the mesh a non-metallic material. The default material of glTF is metal."""
    gltf["materials"] = [{"name": "toy", "pbrMetallicRoughness": {"metallicFactor": 0.0, "roughnessFactor": 0.8}}]
    gltf["meshes"][0]["primitives"][0]["material"] = 0


@dataclass(frozen=True)
class Figurine:
    """In mm and Y-up, standing on the origin. Colours are sRGB."""

    mesh: Mesh
    colours: Float[np.ndarray, "vertex 3"]

    @classmethod
    def standing(cls, mesh: Mesh, colours: np.ndarray, height_mm: float) -> "Figurine":
        low, high = mesh.vertices.min(0), mesh.vertices.max(0)
        foot = np.where(UP, low, (low + high) / 2)
        return cls(Mesh((mesh.vertices - foot) * height_mm / (high - low)[1], mesh.triangles), colours)

    @classmethod
    def read(cls, folder: Path) -> "Figurine":
        with reading(folder / "toy.glb", "a toy's model", TypeError, AttributeError):
            model: Any = trimesh.load_mesh(folder / "toy.glb", process=False)
        colours = read_cloud(folder / "cloud.ply").colours  # Bytes of sRGB hold dark colours better.
        return cls(Mesh(1000 * np.array(model.vertices), np.array(model.faces)), np.divide(colours, 255))  # type: ignore[arg-type]

    def lighter(self, tolerance: float = 0.04) -> "Figurine":
        """The same surface, with each triangle's quarters joined again where their colours differ by less than this."""
        quarters = self.mesh.triangles.reshape(-1, 4, 3)
        wholes = quarters[:, range(3), range(3)]
        sides = (self.colours[wholes] + self.colours[np.roll(wholes, -1, 1)]) / 2
        detailed = np.abs(self.colours[quarters[:, 3]] - sides).max((1, 2)) > tolerance
        used, triangles = np.unique(
            np.vstack([wholes[~detailed], *quarters[detailed].swapaxes(0, 1)]), return_inverse=True
        )
        return Figurine(Mesh(self.mesh.vertices[used], triangles.reshape(-1, 3)), self.colours[used])

    def save(self, folder: Path) -> None:
        """Each format in its own convention: glTF in metres with linear colours, and STL in mm with Z up."""
        vertices, triangles = self.mesh.vertices, self.mesh.triangles
        linear = to_bytes(spectra.to_linear(self.colours))
        model = trimesh.Trimesh(vertices / 1000, triangles, None, self.mesh.normals, None, linear, process=False)
        model.export(folder / "toy.glb", include_normals=True, tree_postprocessor=_add_material)
        plain = self.lighter(np.inf).mesh
        trimesh.Trimesh(plain.vertices[:, [0, 2, 1]] * [1, -1, 1], plain.triangles, process=False).export(
            folder / "toy.stl"
        )
        write_ply(folder / "cloud.ply", Cloud(vertices, to_bytes(self.colours)))

    def pictures(self, azimuths_deg: np.ndarray, side: int = 400, elevation_deg: float = 15) -> list[np.ndarray]:
        """On white, with a little shading to show the shape."""
        centre = UP * self.mesh.vertices[:, 1].max() / 2
        radius, drawn = np.linalg.norm(self.mesh.vertices - centre, axis=1).max(), side * 3 // 2
        lens, pictures = Lens.square(drawn, 3.7), []
        values = np.hstack([255 * self.colours, self.mesh.normals]).astype(np.float32)
        for azimuth in azimuths_deg:
            pose = circling(azimuth, elevation_deg, 4 * radius, centre)
            raster, picture = rasterise(self.mesh, lens, pose), np.full((drawn, drawn, 3), 255, np.uint8)
            surface = raster.of(values)[covered := raster.faces >= 0]
            light = 0.78 + 0.27 * (surface[:, 3:] @ np.float32(pose[:3, :3] @ [-0.3, -0.5, -0.8])).clip(0)
            picture[covered] = (surface[:, :3] * light[:, None]).clip(0, 255)
            pictures.append(resized(picture, side, side))
        return pictures
