"""From a point's features to its occupancy and its spectrum (equations 9 to 11)."""

from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from trainer import spectra
from trainer.models.asnerf.featurenet import FINE_WIDTH, Features, shrunk
from trainer.models.asnerf.symmetry import Mirror
from trainer.models.asnerf.volume import WIDTH, surface_cues
from trainer.models.fewview.frustums import Frustums
from trainer.rendering.grids import read_grids

VARIANCE_NM2 = 15.0
HIDDEN, ALIGNED = 64, 12
OUTSIDE_LOGIT = -14.0


@dataclass(frozen=True)
class Encoding:
    """All that the field needs of some toys' photos.

    `aligned` holds fine features, relief and blurred colour. `pictures` have their colours spread past the mask.
    `guide` is the last two channels of `volume`: the coarse logit and the scale.
    """

    frustums: Frustums
    features: Features
    volume: Float[Tensor, "toy row column layer 18"]
    guide: Float[Tensor, "toy row column layer 2"]
    aligned: Float[Tensor, "picture 64 64 1 16"]
    pictures: Float[Tensor, "picture side side 1 4"]
    overall: Float[Tensor, "toy hidden"]
    mirror: Mirror | None
    illuminant: str = "D65"


@dataclass(frozen=True)
class Points:
    """`outside` is added to `logit` where a view's mask rules the point out."""

    logit: Float[Tensor, " point"]
    outside: Float[Tensor, " point"]
    scale: Float[Tensor, " point"]
    spectrum: Float[Tensor, "point band"]
    rgb: Float[Tensor, "point 3"]


@cache
def _get_rgb_from_spectrum(illuminant: str, device: torch.device) -> Float[Tensor, "band 3"]:
    return torch.tensor(spectra.rgb_from_spectrum(illuminant), device=device)


def _compute_point_cues(relief: Tensor, aligned: Tensor, sharp: Tensor) -> tuple[Tensor, Tensor]:
    """Return each point's relief behind the visible surface, and five cues from that and the mask."""
    behind = relief - aligned[..., -1].detach()
    return behind, torch.stack([*surface_cues(behind, sharp[..., 3]), (30 * behind).tanh()], -1)


class MirrorBranch(nn.Module):
    """Reads the reference view and the coarse logit at each point's reflection."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(ALIGNED + 20, HIDDEN)
        self.color_logit = nn.Linear(HIDDEN, 1)

    def forward(
        self, encoding: Encoding, toys: Tensor, projected: Tensor, relief: Tensor, colors: Tensor, coarse: Tensor
    ) -> tuple[Float[Tensor, "point hidden"], Float[Tensor, "point 1"], Float[Tensor, "point 3"]]:
        """Return hidden features, and the reflection's image color after the logit of its blending weight.

        `projected`, `relief` and `colors` are the points' own in the reference view.
        """
        assert encoding.mirror is not None
        coordinates, reflected_relief, distance = encoding.mirror.reflect_points(encoding.frustums, toys, projected)
        image_indices = toys * encoding.frustums.views
        aligned = read_grids(encoding.aligned, image_indices, coordinates[:, 0])
        sharp = read_grids(encoding.pictures, image_indices, coordinates[:, 0])
        logit = read_grids(encoding.guide.detach(), toys, coordinates[:, 0])[:, :1]
        behind, cues = _compute_point_cues(reflected_relief[:, 0], aligned, sharp)
        confidence = encoding.mirror.confidence[toys, None]
        position_cues = [(2 * (relief - reflected_relief)).tanh(), (-6 * distance).exp(), (logit / 3).tanh()]
        inputs = torch.cat([aligned, sharp, cues, *position_cues, confidence, colors], -1)
        hidden = (self.project(inputs) + coarse).relu_()
        color_logit = self.color_logit(hidden).float() + (confidence + 1e-3).log() - 4 * behind[:, None].abs()
        return hidden * confidence.to(hidden), color_logit, sharp[:, :3]


class Decoder(nn.Module):
    """The scale S mixes the views' pixel-aligned features and colours into the volume's coarse ones.

    Equation 10's softmax runs over the 31 wavelengths, around centres from 400 to 700 nm. There is one density for
    all of them. Without `spectral`, the three bands are linear sRGB.
    """

    bells: Tensor
    lift: Tensor

    def __init__(self, token_width: int, spectral: bool, adaptive: bool, symmetry: bool) -> None:
        super().__init__()
        self.spectral, self.adaptive, bands = spectral, adaptive, len(spectra.WAVELENGTHS_NM) if spectral else 3
        self.align, self.overall = nn.Linear(FINE_WIDTH, ALIGNED), nn.Linear(token_width, HIDDEN)
        self.coarse, self.fine = nn.Linear(WIDTH + 2, HIDDEN), nn.Linear(ALIGNED + 12, HIDDEN)
        self.trust, self.hidden, self.out = (
            nn.Linear(HIDDEN, 1),
            nn.Linear(HIDDEN, HIDDEN),
            nn.Linear(HIDDEN, 4 + bands),
        )
        self.mirror_branch = MirrorBranch() if symmetry else None
        self.gains = nn.Parameter(torch.ones(bands))
        apart = torch.from_numpy(spectra.WAVELENGTHS_NM[:, None] - spectra.WAVELENGTHS_NM)
        self.register_buffer("bells", (-(apart**2) / (2 * VARIANCE_NM2)).exp(), persistent=False)
        self.register_buffer(
            "lift", torch.tensor(spectra.smooth_spectra()) if spectral else torch.eye(3), persistent=False
        )

    def prepare(
        self,
        features: Features,
        pictures: Float[Tensor, "picture 4 side side"],
        volume: Tensor,
        frustums: Frustums,
        mirror: Mirror | None,
    ) -> Encoding:
        def filled(picture: Tensor, behind: Tensor, share: float) -> Tensor:
            return (picture[:, :3] + share * shrunk(behind, picture.shape[-1])) / (picture[:, 3:] + share)

        small = shrunk(pictures, 2 * 32)
        mean = pictures.mean((2, 3), keepdim=True)
        blurred = shrunk(filled(shrunk(small, 10), mean[:, :3] / mean[:, 3:], 0.02), small.shape[-1])
        sharp = torch.cat([filled(pictures, blurred, 0.01), pictures[:, 3:]], 1).permute(0, 2, 3, 1)
        aligned = torch.cat(
            [self.align(features.fine).float(), blurred.permute(0, 2, 3, 1), features.tasks["depth"].detach()], -1
        )
        overall = self.overall(features.overall).unflatten(0, (-1, frustums.views)).mean(1)
        return Encoding(
            frustums,
            features,
            volume,
            volume[..., WIDTH:].contiguous(),
            aligned[:, :, :, None],
            sharp[:, :, :, None].contiguous(),
            overall,
            mirror,
        )

    def forward(
        self, encoding: Encoding, toys: Int[Tensor, " point"], projected: Float[Tensor, "point view 3"]
    ) -> Points:
        places, relief = encoding.frustums.places(toys, projected)
        owners, local = encoding.frustums.owners(toys), read_grids(encoding.volume, toys, places[:, 0])
        aligned, sharp = read_grids(encoding.aligned, owners, places), read_grids(encoding.pictures, owners, places)
        behind, cues = _compute_point_cues(relief, aligned, sharp)
        coarse = self.coarse(local) + F.embedding(toys, encoding.overall)
        fine = (self.fine(torch.cat([aligned, sharp[..., :3], cues], -1)) + coarse[:, None]).relu_()
        colours = torch.cat([sharp[..., :3], aligned[..., ALIGNED:-1].detach()], -1)
        if encoding.frustums.views > 1:
            trust = (self.trust(fine).float() - 4 * behind.abs().clamp(max=1)[..., None]).softmax(1)
            fine = (trust.to(fine) * fine).sum(1, keepdim=True).to(fine)
            colours = (trust * colours).sum(1, keepdim=True)
        scale = local[:, -1:] if self.adaptive else torch.ones_like(local[:, -1:])
        hidden = torch.lerp(coarse.relu(), fine[:, 0], scale.to(fine))
        color_logits, copied_colors = [], [colours[:, 0, :3], colours[:, 0, 3:]]
        if self.mirror_branch is not None:
            mirror_hidden, mirror_logit, mirror_color = self.mirror_branch(
                encoding, toys, projected[:, :1], relief[:, :1], sharp[:, 0, :3], coarse
            )
            hidden = hidden + mirror_hidden
            color_logits.append(mirror_logit)
            copied_colors.insert(0, mirror_color)
        out = self.out(self.hidden(hidden).relu_() + hidden).float()
        with torch.autocast(out.device.type, enabled=False):
            shares = torch.cat([*color_logits, out[:, 1:2] + (scale + 1e-3).log(), out[:, 2:4]], 1).softmax(1)
            copied = (shares[:, :-1, None] * spectra.to_linear(torch.stack(copied_colors, 1))).sum(1)
            spectrum = torch.addcmul(copied @ self.lift, shares[:, -1:], (out[:, 4:] - 1).sigmoid())
            if self.spectral:
                spectrum = spectrum * (len(self.gains) * F.softmax(self.bells @ self.gains, 0))
            rgb = spectrum @ _get_rgb_from_spectrum(encoding.illuminant, spectrum.device) if self.spectral else spectrum
        outside = OUTSIDE_LOGIT * (1 - 2 * sharp[..., 3].amin(1)).relu()
        return Points(local[:, -2] + out[:, 0], outside, scale[:, 0], spectrum, spectra.to_srgb(rgb))
