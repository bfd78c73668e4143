"""Feature extractors: the compact CNN, the paper's LeNet, an adapter, and a user's own."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from crma.errors import CrmaError


@dataclass(frozen=True)
class Extractor:
    """A module from samples to feature vectors, and what the rest of a network must know of it."""

    module: nn.Module
    head_widths: tuple[int, ...]  # the features' width, then the heads' hidden layers
    head_batch_norm: bool = False
    pretrained: bool = False
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)  # of images; empty for anything else
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    takes_signals: bool = False


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]


class Stem(nn.Module):
    """The compact network's first layer, which looks at an image in two ways.

    Most filters see shape, however it is coloured. They run over three planes (lightness, red
    against green, yellow against blue), each with its contrast evened, and a response counts by
    its size alone. So light on dark looks like dark on light, or like pink on grey. The other
    filters see the image as it is, for classes that differ in just those things.
    """

    FLAT = 0.003  # added to a plane's variance, so that noise on a flat one stays faint

    def __init__(self) -> None:
        super().__init__()
        shape, plain = 24, 8
        self.shape = nn.Conv2d(1, shape, 5, stride=2, padding=2, bias=False)
        self.shape_norm = nn.BatchNorm2d(shape)
        self.plain = nn.Sequential(*_convolution(3, plain, 5, stride=2))

    def forward(self, images: Tensor) -> Tensor:
        red, green, blue = images.contiguous().unbind(1)
        planes = torch.stack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue], 1)
        planes = planes - planes.mean((2, 3), keepdim=True)
        variance = planes.square().mean((2, 3), keepdim=True)
        # Colour that is weak beside the lightness is mostly noise, and should stay weak.
        planes = planes * (variance + variance[:, :1] + self.FLAT).rsqrt()
        first, second, third = (self.shape(plane[:, None]).abs() for plane in planes.unbind(1))
        return torch.cat([self.shape_norm(first + second + third).relu(), self.plain(images)], 1)


def compact(size: int, n_bands: int = 3) -> Extractor:
    """Return a CNN for small images. It strides at once, as full-size maps are slow on a CPU."""
    module = nn.Sequential(
        Stem() if n_bands == 3 else nn.Sequential(*_convolution(n_bands, 32, 5, stride=2)),
        *_convolution(32, 64, 3, stride=2),
        *_convolution(64, 64, 3),
        nn.MaxPool2d(2),
        *_convolution(64, 96, 3),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(96 * ((size + 3) // 16) ** 2, 256, bias=False),
        nn.LayerNorm(256),  # batch norm here would push every domain to the same class shares
        nn.ReLU(inplace=True),
    )
    return Extractor(module, (256, 128), mean=(0.5,) * n_bands, std=(0.5,) * n_bands)


def lenet(size: int) -> Extractor:
    """Return the paper's Digits-5 network: three convolutions, and three linear layers a head."""
    module = nn.Sequential(
        *_convolution(3, 64, 5),
        nn.MaxPool2d(3, stride=2, padding=1),
        *_convolution(64, 64, 5),
        nn.MaxPool2d(3, stride=2, padding=1),
        *_convolution(64, 128, 5),
        nn.Flatten(),
    )
    return Extractor(module, (128 * ((size + 3) // 4) ** 2, 3072, 2048), head_batch_norm=True)


def adapter(width: int) -> Extractor:
    """Return a trunk for vectors. Layer norm, unlike batch norm, keeps a domain's class shares."""
    dropout = min(max(width / 1500, 0.1), 0.5)  # Wider vectors are more redundant.
    module = nn.Sequential(
        nn.Dropout(dropout),
        nn.Linear(width, 256),
        nn.LayerNorm(256),
        nn.ReLU(inplace=True),
        nn.Dropout(0.3),
    )
    return Extractor(module, head_widths=(256,), mean=(), std=())


def rescaled(extractor: Extractor) -> Extractor:
    """Give each feature a size of about 1.

    Sentence embeddings have a length of 1 and lie close together, so heads on them as they are
    take longer than a whole run to learn anything.
    """
    norm = nn.LayerNorm(extractor.head_widths[0], elementwise_affine=False)
    return replace(extractor, module=nn.Sequential(extractor.module, norm))


def custom(module: nn.Module, example: Tensor, images: bool, pretrained: bool) -> Extractor:
    """Return a copy of a user's module, which gets `images` with values from 0 to 1."""
    if not isinstance(module, nn.Module):
        raise CrmaError(f"The extractor must be a torch.nn.Module, not a {type(module).__name__}.")
    trunk = nn.Sequential(copy.deepcopy(module).cpu(), nn.Flatten())
    try:
        with torch.no_grad():
            width = trunk.eval()(example).shape[1]
    except Exception as error:  # it is the user's code
        raise CrmaError(
            f"The extractor must turn a {example.dtype} batch of shape {list(example.shape)} into "
            f"one tensor of features, but: {type(error).__name__}: {error}"
        ) from error
    if not any(weight.requires_grad for weight in trunk.parameters()):
        layer = adapter(width)  # methods train the extractor, so part of it must be trainable
        trunk, width, pretrained = trunk.append(layer.module), layer.head_widths[0], False
    mean, std = ((0, 0, 0), (1, 1, 1)) if images else ((), ())
    return Extractor(trunk.train(), (width, min(width, 256)), False, pretrained, mean, std)
