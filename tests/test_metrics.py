import numpy as np
import pytest
import torch
import torchvision
from scipy.spatial.distance import cdist
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from trainer import metrics

RNG = np.random.default_rng(0)
TRUTH = RNG.random((40, 48, 3), np.float32)
RENDERED = (0.8 * TRUTH + 0.2 * RNG.random(TRUTH.shape, np.float32)).astype(np.float32)
ALL = np.ones((40, 48), bool)


def test_psnr_and_ssim_agree_with_scikit_image():
    assert metrics.psnr(RENDERED, TRUTH, ALL) == pytest.approx(peak_signal_noise_ratio(TRUTH, RENDERED, data_range=1))
    expected = structural_similarity(
        RENDERED, TRUTH, data_range=1, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert metrics.ssim(RENDERED, TRUTH, ALL) == pytest.approx(expected, abs=1e-5)


def test_perceptual_scores_agree_with_lpips_and_torchvision():
    pair = torch.from_numpy(np.stack([RENDERED, TRUTH])).permute(0, 3, 1, 2)
    layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"]).requires_grad_(False)
    layers.load_state_dict(
        {name.removeprefix("features."): value for name, value in metrics.backbone_weights().items()}
    )
    normalised = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(pair)
    loss = np.mean([layers[:end](normalised).diff(dim=0).square().mean() for end in (4, 9, 16, 23, 30)])
    distance = metrics.perceptual_network()(pair[:1], pair[1:], normalize=True).item()
    assert distance > 0 and metrics.perceptual(RENDERED, TRUTH) == pytest.approx(
        {"lpips": distance, "perceptual": loss}, rel=1e-3
    )


def test_chamfer_agrees_with_brute_force():
    a, b = RNG.random((200, 3)), RNG.random((300, 3))
    assert metrics.chamfer(a, b) == pytest.approx((cdist(a, b).min(0).mean() + cdist(a, b).min(1).mean()) / 2)


def test_exposure_fitting_undoes_a_gain():
    np.testing.assert_allclose(
        metrics.fitted_exposure(TRUTH * np.float32([0.5, 0.7, 0.9]), TRUTH, ALL), TRUTH, atol=1e-5
    )


def test_co3d_psnr_cuts_the_mask_at_one_half():
    probability = RNG.random((40, 48), np.float32)
    squared_errors = np.square(RENDERED - TRUTH * (probability > 0.5)[..., None])
    expected = {"psnr_masked": squared_errors.mean(), "psnr_fg": squared_errors[probability > 0.5].mean()}
    actual = metrics.compute_co3d_psnr(RENDERED, TRUTH * probability[..., None], probability)
    assert actual == pytest.approx({name: -10 * np.log10(error) for name, error in expected.items()}, abs=1e-4)


def test_lpips_has_its_learned_linear_weights():
    assert all(layer.model[1].weight.min() >= 0 for layer in metrics.perceptual_network().lins)  # Random ones are not.
