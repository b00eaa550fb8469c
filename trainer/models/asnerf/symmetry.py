"""Predicts a toy's mirror plane from its reference view, so that the field can read features at reflected points."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from trainer.models.fewview.frustums import Frustums

HIDDEN_WIDTH = 256
SQUARING_COUNT = 6
# Training perturbs the plane, because predictions are less accurate on new toys. In radians and in half crops.
NORMAL_NOISE, POINT_NOISE = 0.025, 0.015
ANGLE_TOLERANCE = 0.3  # The confidence's target falls to 1/e where the sine of the normal's error is this.


@dataclass(frozen=True)
class Mirror:
    """A predicted plane, in the reference camera's axes and in half crops from the reference view's anchor.

    `normal_outer` regresses the normal's outer product, which does not depend on its sign. `transform` maps a
    projected point (x z, y z, z, 1) to its reflection and its signed distance from the plane, without gradient.
    """

    normal_outer: Float[Tensor, "toy 3 3"]
    normal: Float[Tensor, "toy 3"]
    point: Float[Tensor, "toy 3"]
    confidence_logit: Float[Tensor, " toy"]
    transform: Float[Tensor, "toy 4 4"]

    @property
    def confidence(self) -> Float[Tensor, " toy"]:
        return self.confidence_logit.detach().sigmoid()

    def reflect_points(
        self, frustums: Frustums, toys: Int[Tensor, " batch"], projected: Float[Tensor, "batch point 3"]
    ) -> tuple[Float[Tensor, "batch point 3"], Float[Tensor, "batch point"], Float[Tensor, "batch point"]]:
        """Return the reflections' grid coordinates and reliefs, and the points' distances from the plane."""
        x_column, y_column, z_column, offset = self.transform[toys, None].unbind(-1)
        x, y, z = projected.split(1, -1)
        result = offset.addcmul(x, x_column).addcmul_(y, y_column).addcmul_(z, z_column)
        coordinates, relief = frustums.places(toys, result[:, :, None, :3])
        return coordinates[:, :, 0], relief[:, :, 0], result[..., 3].abs()


def _compute_top_eigenvector(matrices: Float[Tensor, "toy 3 3"]) -> Float[Tensor, "toy 3"]:
    """By repeated squaring: `torch.linalg.eigh` synchronizes the host with a GPU."""
    for _ in range(SQUARING_COUNT):
        matrices = F.normalize((matrices @ matrices).flatten(1), dim=1).view_as(matrices)
    largest_row = matrices.diagonal(dim1=1, dim2=2).argmax(1)
    return F.normalize(matrices.take_along_dim(largest_row[:, None, None], 1)[:, 0], dim=1)


def _get_anchor_points(frustums: Frustums) -> Float[Tensor, "toy 3"]:
    """The world point at the center of each reference crop, at its anchor depth."""
    return frustums.unproject(F.pad(frustums.anchors[:, :1, None], (2, 0)))[:, 0]


def _build_transform(frustums: Frustums, normal: Tensor, point: Tensor) -> Float[Tensor, "toy 4 4"]:
    rotations, projections = frustums.sources.world_from_camera[:, 0, :3, :3], frustums.sources.projections[:, 0]
    unit = frustums.unit[:, None, None]
    world_normal = rotations @ normal[..., None]
    world_point = _get_anchor_points(frustums)[..., None] + unit * (rotations @ point[..., None])
    projected_point = projections[..., :3] @ world_point + projections[..., 3:]
    distance_gradient = world_normal.mT @ frustums.inverse_projections
    distance_row = torch.cat([distance_gradient, -distance_gradient @ projected_point], 2)
    reflection = torch.eye(3, 4, device=normal.device) - 2 * projections[..., :3] @ world_normal @ distance_row
    return torch.cat([reflection, distance_row / unit], 1)


class MirrorHead(nn.Module):
    def __init__(self, token_width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(token_width, HIDDEN_WIDTH)
        self.output = nn.Linear(HIDDEN_WIDTH, 9 + 3 + 1)

    def forward(self, global_features: Float[Tensor, "toy width"], frustums: Frustums) -> Mirror:
        with torch.autocast(global_features.device.type, enabled=False):
            output = self.output(F.silu(self.hidden(global_features.float())))
            matrices, point = 0.3 * output[:, :9].view(-1, 3, 3), 0.3 * output[:, 9:12]
            normal_outer = (matrices + matrices.mT) / 2 + torch.eye(3, device=output.device) / 3
            normal = _compute_top_eigenvector(normal_outer.detach())
            used_normal, used_point = normal, point.detach()
            if self.training:
                used_normal = F.normalize(normal + NORMAL_NOISE * torch.randn_like(normal), dim=1)
                used_point = used_point + POINT_NOISE * torch.randn_like(point)
            transform = _build_transform(frustums, used_normal, used_point)
        return Mirror(normal_outer, normal, point, output[:, 12], transform)


def compute_mirror_loss(mirror: Mirror, frustums: Frustums, symmetry: Float[Tensor, "toy 5"]) -> Tensor:
    """Supervise the plane by `Solids.symmetry`, weighted by its score.

    The confidence's target is that score, reduced by the predicted normal's error. The point's target is the
    world origin's projection onto the plane, and its error along the normal counts most.
    """
    world_normal, offset, score = symmetry[:, :3], symmetry[:, 3:4], symmetry[:, 4]
    rotations = frustums.sources.world_from_camera[:, 0, :3, :3]
    normal = (world_normal[..., None] * rotations).sum(1)
    world_point = (offset * world_normal - _get_anchor_points(frustums)) / frustums.unit[:, None]
    point_error = mirror.point - (world_point[..., None] * rotations).sum(1)
    outer_error = mirror.normal_outer - normal[:, None] * normal[..., None]
    plane_loss = (
        (outer_error.square().sum((1, 2)) + 1e-4).sqrt()
        + (point_error * normal).sum(1).abs()
        + 0.2 * point_error.abs().sum(1)
    )
    squared_sine = (1 - (mirror.normal * normal).sum(1).square()).clamp(min=0)
    confidence = score * (-squared_sine / ANGLE_TOLERANCE**2).exp()
    return (score * plane_loss).mean() + 0.3 * F.binary_cross_entropy_with_logits(mirror.confidence_logit, confidence)
