"""Light augmentation of a whole batch of sources at once, on its device.

Nothing here flips, inverts or recolours an image, since any of those can change its class.
"""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

ZOOM = 1.35  # the most that an image grows or shrinks by
STRETCH = 1.15  # the same, for one axis against the other
TURN = np.deg2rad(10)
SHIFT = 0.1  # of the side
CONTRAST = 1.3
BRIGHTNESS = 0.1  # of the range


def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Random changes, [*shape, 8]: the six entries of an affine map, a gain and an offset."""
    zoom, stretch, turn, right, down, contrast, brightness = rng.uniform(-1, 1, (7, *shape))
    wide, high = ZOOM**zoom * STRETCH**stretch, ZOOM**zoom / STRETCH**stretch
    cos, sin = np.cos(TURN * turn), np.sin(TURN * turn)
    gain = CONTRAST**contrast
    offset = 255 * (BRIGHTNESS * brightness + (1 - gain) / 2)
    # The sampling grid runs from -1 to 1, so a side is 2 long.
    affine = (wide * cos, -high * sin, 2 * SHIFT * right, wide * sin, high * cos, 2 * SHIFT * down)
    return np.stack([*affine, gain, offset], axis=-1).astype(np.float32)


def apply(images: Tensor, changes: Tensor) -> Tensor:
    """Change `images` [N, 3, S, S], with values in 0 to 255, by `changes` [N, 8]."""
    affine, gain, offset = changes.split([6, 1, 1], dim=1)
    grid = functional.affine_grid(affine.view(-1, 2, 3), list(images.shape), align_corners=False)
    moved = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return moved.mul_(gain[..., None, None]).add_(offset[..., None, None]).clamp_(0, 255)
