"""Feature extractors for images: the compact CNN, the paper's LeNet and timm's models."""

from dataclasses import dataclass

from torch import nn


@dataclass(frozen=True)
class Extractor:
    """A module from images to feature vectors, and what the rest of a network must know of it."""

    module: nn.Module
    head_widths: tuple[int, ...]  # the features' width, then the heads' hidden layers
    head_batch_norm: bool = False
    pretrained: bool = False
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]


def compact(size: int) -> Extractor:
    """A CNN for small images. It strides at once: full-size maps cost a CPU most and add least."""
    module = nn.Sequential(
        *_convolution(3, 32, 5, stride=2),
        *_convolution(32, 64, 3, stride=2),
        *_convolution(64, 64, 3),
        nn.MaxPool2d(2),
        *_convolution(64, 96, 3),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(96 * ((size + 3) // 16) ** 2, 256, bias=False),
        nn.BatchNorm1d(256),
        nn.ReLU(inplace=True),
    )
    return Extractor(module, head_widths=(256, 128))


def lenet(size: int) -> Extractor:
    """The paper's Digits-5 network: three convolutions here, three linear layers in each head."""
    module = nn.Sequential(
        *_convolution(3, 64, 5),
        nn.MaxPool2d(3, stride=2, padding=1),
        *_convolution(64, 64, 5),
        nn.MaxPool2d(3, stride=2, padding=1),
        *_convolution(64, 128, 5),
        nn.Flatten(),
    )
    return Extractor(module, (128 * ((size + 3) // 4) ** 2, 3072, 2048), head_batch_norm=True)
