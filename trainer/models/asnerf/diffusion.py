"""A conditional DDPM over what the field's render lacks. Our copy of the paper omits its equations 12 to 14."""

import torch
import torch.nn.functional as F
from diffusers.models.unets.unet_2d import UNet2DModel
from diffusers.schedulers.scheduling_ddim import DDIMScheduler
from jaxtyping import Float
from torch import Tensor, nn

from trainer.rendering.rays import Rendering

GAIN = 3.0  # Brings the residuals near unit size.
TRAINING_STEPS = 1000


class ViewDiffusion(nn.Module):
    """Conditioned on the field's render of the view and on the global features. It predicts the clean residual."""

    def __init__(self, token_width: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.condition = nn.Linear(token_width, 4 * widths[0])
        self.unet = UNet2DModel(
            in_channels=28,
            out_channels=12,
            block_out_channels=widths,
            down_block_types=("DownBlock2D",) * len(widths),
            up_block_types=("UpBlock2D",) * len(widths),
            layers_per_block=1,
            norm_num_groups=8,
            class_embed_type="identity",
            add_attention=False,
        )
        self.scheduler = DDIMScheduler(
            TRAINING_STEPS,
            beta_schedule="squaredcos_cap_v2",
            prediction_type="sample",
            clip_sample=False,
            timestep_spacing="trailing",
        )

    def _denoise(self, noisy: Tensor, times: Tensor, render: Rendering, overall: Tensor) -> Tensor:
        pictures = torch.cat([noisy, 2 * render.rgb - 1, 2 * render.opacity[..., None] - 1], -1).permute(0, 3, 1, 2)
        clean = self.unet(F.pixel_unshuffle(pictures, 2), times, self.condition(overall)).sample
        return F.pixel_shuffle(clean.float(), 2).permute(0, 2, 3, 1)

    def loss(self, render: Rendering, truth: Float[Tensor, "picture side side 3"], overall: Tensor) -> Tensor:
        clean, times = GAIN * (truth - render.rgb), torch.randint(TRAINING_STEPS, (len(truth),), device=truth.device)
        noisy = self.scheduler.add_noise(clean, torch.randn_like(clean), times)
        return F.mse_loss(self._denoise(noisy, times, render, overall), clean)

    @torch.no_grad()
    def sample(
        self, render: Rendering, overall: Tensor, steps: int, generator: torch.Generator | None = None
    ) -> Float[Tensor, "picture side side 3"]:
        """New views, on black."""
        self.scheduler.set_timesteps(steps)
        residual = torch.randn(render.rgb.shape, generator=generator).to(render.rgb)
        for time in self.scheduler.timesteps:
            clean = self._denoise(residual, time.expand(len(residual)).to(residual.device), render, overall)
            residual = self.scheduler.step(clean, time, residual).prev_sample
        return (render.rgb + residual / GAIN).clamp(0, 1)
