"""Colours a toy's mesh: from the photos where they see it, and from the field elsewhere."""

import cv2
import numpy as np
import torch
from jaxtyping import Float
from trimesh.remesh import subdivide

from trainer.cameras import transformed
from trainer.data.crops import Photo
from trainer.data.meshes import Mesh
from trainer.data.raster import rasterise
from trainer.models.fewview.base import Field

GRAZING, FRONTAL = 0.15, 0.45  # Cosines of the viewing angle, between which a photo fades in.


def seen_in(photo: Photo, mesh: Mesh) -> tuple[Float[np.ndarray, "vertex 3"], Float[np.ndarray, " vertex"]]:
    """Each vertex's colour in the photo, and a weight that is 0 where it is hidden, edge on or at the mask's rim."""
    lens, pose = photo.lens, photo.world_from_camera
    local = transformed(np.linalg.inv(pose), mesh.vertices)
    columns, rows = np.nan_to_num(lens.project(local)).astype(int).T
    pixels = photo.pixels[rows, columns].astype(np.float32)
    rim = cv2.distanceTransform((photo.pixels[..., 3] > 200).view(np.uint8), cv2.DIST_L2, 3)[rows, columns]
    behind = (local[:, 2] - rasterise(mesh, lens, pose).depth[rows, columns]) * lens.fx / local[:, 2]
    facing = -((mesh.normals @ pose[:3, :3]) * local).sum(1) / np.linalg.norm(local, axis=1)
    weights = ((facing - GRAZING) / (FRONTAL - GRAZING)).clip(0, 1) * (rim / 4 - 0.25).clip(0, 1) * (behind < 6)
    return pixels[:, :3] / np.maximum(pixels[:, 3:], 1), weights * (0.2 + facing.clip(0) ** 4)


def painted(field: Field, mesh: Mesh, photos: list[Photo]) -> tuple[Mesh, Float[np.ndarray, "vertex 3"]]:
    """The mesh with each triangle split in four, and its sRGB colours."""
    inferred = field.probe(torch.from_numpy(mesh.vertices).float())[1].numpy()
    values, triangles = subdivide(np.hstack([mesh.vertices, inferred]), mesh.triangles)
    mesh = Mesh(values[:, :3], triangles)
    colours, weights = map(np.array, zip(*(seen_in(photo, mesh) for photo in photos), strict=True))
    copied = np.einsum("pvc,pv->vc", colours, weights**2) / ((weights**2).sum(0)[:, None] + 1e-12)
    share = (weights.max(0) / 0.2).clip(0, 1)[:, None]
    return mesh, (share * copied + (1 - share) * values[:, 3:]).clip(0, 1)
