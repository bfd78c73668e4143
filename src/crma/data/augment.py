"""Augmentation of a batch of images [N, 3, S, S], with values from 0 to 255, on its device.

It warps and relights them. `weak` is for the sources of every method, and takes its random numbers
as an argument, so that all methods and devices see the same batches. `strong` is for consistency
training. Nothing is flipped, since that can change an image's class.

Signals [N, C, T], with a variance of about 1, are stretched, shifted and amplified instead.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

PATCHES = 6  # of uneven light, along a side

# The most that weak augmentation changes. A person would give each result the same label.
ZOOM, STRETCH, CONTRAST = 1.25, 1.2, 1.3  # as factors
TURN = 8  # degrees
SHIFT = 0.1  # of the side
SHADING = 0.3  # of the range of values

# The same for strong augmentation. Stronger warps were less accurate on the digits.
STRONG_ZOOM, STRONG_STRETCH = 1.2, 1.17
STRONG_TURN, STRONG_SHEAR = 0.18, 0.18  # radians
STRONG_SHIFT = 0.15  # of half the side
GENTLE = 0.3  # The level `gentle` warps by this part of those.
BLURRED = 3  # One image in so many is blurred.
MEAN_CONTRAST, CONTRAST_RANGE = 0.75, 0.45
BRIGHTNESS, TINT = 0.2, 0.4  # of half the range of values
CHANNEL_GAIN, CHANNEL_MIX = 0.5, 0.3
STRONG_SHADING = 0.8  # of the image's own contrast

SIGNAL_STRETCH = 0.15  # an exponent on an image's. A frequency may be the class, so this is slight.
SIGNAL_GAIN, SIGNAL_NOISE = 1.5, 0.3  # of each channel: a factor, and a share of its deviation


def draw_weak(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return random changes, [*shape, n]: an affine map's six entries, a gain, and the offsets."""
    zoom, stretch, turn, right, down, contrast, shading = rng.uniform(-1, 1, (7, *shape))
    wide, high = ZOOM**zoom * STRETCH**stretch, ZOOM**zoom / STRETCH**stretch
    cos, sin = np.cos(np.deg2rad(TURN) * turn), np.sin(np.deg2rad(TURN) * turn)
    gain = CONTRAST**contrast
    patches = rng.uniform(-1, 1, (3 * PATCHES**2, *shape))
    offsets = 255 * (SHADING * shading * patches + (1 - gain) / 2)
    # The sampling grid runs from -1 to 1, so a side is 2 long.
    affine = (wide * cos, -high * sin, 2 * SHIFT * right, wide * sin, high * cos, 2 * SHIFT * down)
    return np.stack([*affine, gain, *offsets], axis=-1, dtype=np.float32)


def weak(images: Tensor, changes: Tensor) -> Tensor:
    """Apply the `changes` [N, n] of `draw_weak`."""
    affine, gain, offsets = changes.split([6, 1, 3 * PATCHES**2], dim=1)
    if images.ndim == 3:
        return _moved(images, affine[:, 0] ** SIGNAL_STRETCH, affine[:, 2]) * gain[..., None]
    warped = _warped(images, affine, "border")
    if images.shape[1] != 3:  # Other bands are measurements, which light must not change.
        return warped
    light = _spread_over(images, offsets.view(-1, 3, PATCHES, PATCHES))
    return torch.addcmul(light, warped, gain[..., None, None]).clamp_(0, 255)


def strong(images: Tensor, level: str) -> Tensor:
    """Change the images at random, so that a network must learn what stays the same.

    What may change depends on what the classes are. `gentle` moves the images a little. `shape`
    warps, blurs and relights them, and keeps their hues. `colour` also mixes and inverts colours.
    """
    if level == "none":
        return images
    affine = _strong_affine(images, GENTLE if level == "gentle" else 1)
    if images.ndim == 3:
        signals = _moved(images, affine[:, 0] ** SIGNAL_STRETCH, affine[:, 2])
        if level == "gentle":
            return signals
        signals = signals * SIGNAL_GAIN ** _noise(signals, signals.shape[1], 1)
        noise = _noise(signals, 1, 1) * _noise(signals, *signals.shape[1:])
        return signals + SIGNAL_NOISE * signals.std(2, keepdim=True) * noise
    images = _warped(images.contiguous(), affine, "reflection")  # channels last take twice as long
    if level == "gentle" or images.shape[1] != 3:
        return images
    images[::BLURRED] = _spread_over(images, functional.avg_pool2d(images[::BLURRED], 2))
    return _relit(images / 127.5 - 1, level == "colour").clamp_(-1, 1).add_(1).mul_(127.5)


def _moved(signals: Tensor, stretch: Tensor, shift: Tensor) -> Tensor:
    """Whole samples are picked, as interpolating would dull the high frequencies."""
    last = signals.shape[2] - 1
    times = torch.linspace(-1, 1, last + 1, device=signals.device)
    places = (times * stretch[:, None] + shift[:, None] + 1) * (last / 2)
    mirrored = (last - (last - places.abs()).abs()).round().long().clamp(0, last)
    return signals.gather(2, mirrored[:, None].expand_as(signals))


def _warped(images: Tensor, affine: Tensor, padding: str) -> Tensor:
    with torch.autocast("cpu" if images.is_meta else images.device.type, enabled=False):
        grid = functional.affine_grid(affine.view(-1, 2, 3), [*images.shape], align_corners=False)
    return functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def _spread_over(images: Tensor, coarse: Tensor) -> Tensor:
    return functional.interpolate(coarse, images.shape[2:], mode="bilinear")


def _noise(images: Tensor, *shape: int) -> Tensor:
    """Return uniform noise from -1 to 1, [N, *shape]."""
    return images.new_empty(len(images), *shape).uniform_(-1, 1)


def _strong_affine(images: Tensor, strength: float) -> Tensor:
    zoom, stretch, turn, shear, right, down = strength * _noise(images, 6).T
    wide = STRONG_ZOOM**zoom * STRONG_STRETCH**stretch
    high = STRONG_ZOOM**zoom / STRONG_STRETCH**stretch
    cos, sin = (STRONG_TURN * turn).cos(), (STRONG_TURN * turn).sin()
    across = (wide * cos, STRONG_SHEAR * shear - high * sin, STRONG_SHIFT * right)
    return torch.stack([*across, wide * sin, high * cos, STRONG_SHIFT * down], dim=1)


def _relit(images: Tensor, recolour: bool) -> Tensor:
    mean = images.mean((2, 3), keepdim=True)
    detail = (images - mean) * (MEAN_CONTRAST + CONTRAST_RANGE * _noise(images, 1, 1, 1))
    if recolour:
        gains = torch.diag_embed(1 + CHANNEL_GAIN * _noise(images, 3))
        mix = (gains + CHANNEL_MIX * _noise(images, 3, 3)) * _noise(images, 1, 1).sign()
        detail = (mix @ detail.flatten(2)).view_as(images).to(images.dtype)
        mean = TINT * _noise(images, 3, 1, 1)
    else:
        mean = mean + BRIGHTNESS * _noise(images, 1, 1, 1)
    contrast = detail.square().mean((1, 2, 3), keepdim=True).sqrt()
    depth = STRONG_SHADING * _noise(images, 1, 1, 1) * contrast
    patches = depth * _noise(images, 3 if recolour else 1, PATCHES, PATCHES)
    return detail + mean + _spread_over(images, patches)
