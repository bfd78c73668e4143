"""Strong views: the same images, changed enough that a network must learn what stays the same.

What may change depends on what the classes are, so there are three levels. `auto` rehearses them.
"""

import torch
from torch import Tensor
from torch.nn import functional

BLURRED = 3  # one image in so many
PATCHES = 6  # of uneven light, along a side


def view(images: Tensor, level: str) -> Tensor:
    """Change `images` [N, 3, S, S], with values from 0 to 255, at random.

    `gentle` moves them a little. `shape` warps, blurs and relights them, and keeps their hues.
    `colour` also mixes and inverts their colours. Nothing is ever flipped.
    """
    if level == "none":
        return images
    if level == "gentle":
        return _warped(images, 0.3)
    images = _warped(images, 1)
    coarse = functional.avg_pool2d(images[::BLURRED], 2)
    images[::BLURRED] = functional.interpolate(coarse, images.shape[2:], mode="bilinear")
    return _relit(images / 127.5 - 1, level == "colour").clamp_(-1, 1).add_(1).mul_(127.5)


def _noise(like: Tensor, *shape: int) -> Tensor:
    """From -1 to 1, [N, *shape]."""
    return like.new_empty(len(like), *shape).uniform_(-1, 1)


def _warped(images: Tensor, strength: float) -> Tensor:
    zoom, stretch, turn, shear, right, down = strength * _noise(images, 6).T
    wide, high = 1.2**zoom * 1.17**stretch, 1.2**zoom / 1.17**stretch
    cos, sin = (0.18 * turn).cos(), (0.18 * turn).sin()
    rows = (
        wide * cos,
        0.18 * shear - high * sin,
        0.15 * right,
        wide * sin,
        high * cos,
        0.15 * down,
    )
    with torch.autocast("cpu" if images.is_meta else images.device.type, enabled=False):
        affine = torch.stack(rows, dim=1).view(-1, 2, 3)
        grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    images = images.contiguous()  # sampling takes twice as long with the channels last
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _relit(images: Tensor, colour: bool) -> Tensor:
    mean = images.mean((2, 3), keepdim=True)
    detail = (images - mean) * (0.75 + 0.45 * _noise(images, 1, 1, 1))
    if colour:
        gains = torch.diag_embed(1 + 0.5 * _noise(images, 3))
        mix = (gains + 0.3 * _noise(images, 3, 3)) * _noise(images, 1, 1).sign()
        detail = (mix @ detail.flatten(2)).view_as(images).to(images.dtype)
        mean = 0.4 * _noise(images, 3, 1, 1)
    else:
        mean = mean + 0.2 * _noise(images, 1, 1, 1)
    spread = detail.square().mean((1, 2, 3), keepdim=True).sqrt()  # its mean is 0
    depth = 0.8 * _noise(images, 1, 1, 1) * spread
    patches = depth * _noise(images, 3 if colour else 1, PATCHES, PATCHES)
    return detail + mean + functional.interpolate(patches, images.shape[2:], mode="bilinear")
