"""Light augmentation of a whole batch of sources at once, on its device.

It moves an image a little and changes its lighting. Nothing here flips, inverts or swaps
colours, since any of those can change an image's class.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

ZOOM = 1.25  # the most that an image grows or shrinks by
STRETCH = 1.2  # the same, for one axis against the other
TURN = 8  # degrees
SHIFT = 0.1  # of the side
CONTRAST = 1.3
SHADING = 0.3  # of the range: the most that uneven light adds to a channel, or takes from it
PATCHES = 6  # of uneven light, along a side


def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Random changes, [*shape, n]: the six entries of an affine map, a gain, and the offsets."""
    zoom, stretch, turn, right, down, contrast, shading = rng.uniform(-1, 1, (7, *shape))
    wide, high = ZOOM**zoom * STRETCH**stretch, ZOOM**zoom / STRETCH**stretch
    cos, sin = np.cos(np.deg2rad(TURN) * turn), np.sin(np.deg2rad(TURN) * turn)
    gain = CONTRAST**contrast
    patches = rng.uniform(-1, 1, (3 * PATCHES**2, *shape))
    offsets = 255 * (SHADING * shading * patches + (1 - gain) / 2)
    # The sampling grid runs from -1 to 1, so a side is 2 long.
    affine = (wide * cos, -high * sin, 2 * SHIFT * right, wide * sin, high * cos, 2 * SHIFT * down)
    return np.stack([*affine, gain, *offsets], axis=-1, dtype=np.float32)


def apply(images: Tensor, changes: Tensor) -> Tensor:
    """Change `images` [N, 3, S, S], with values in 0 to 255, by `changes` [N, n]."""
    affine, gain, offsets = changes.split([6, 1, 3 * PATCHES**2], dim=1)
    grid = functional.affine_grid(affine.view(-1, 2, 3), list(images.shape), align_corners=False)
    moved = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    patches = offsets.view(-1, 3, PATCHES, PATCHES)
    light = functional.interpolate(patches, images.shape[2:], mode="bilinear")
    return torch.addcmul(light, moved, gain[..., None, None]).clamp_(0, 255)
