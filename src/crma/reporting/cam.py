"""Grad-CAM (Selvaraju et al., 2017) shows the parts of an image that raise its label's score."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from crma.data.batches import as_inputs
from crma.encoders.frozen import with_normalisation
from crma.io.decode import Framing
from crma.io.predictions import Predictions
from crma.modalities import TablePreprocessor
from crma.reporting import gallery
from crma.reporting.finished_run import FinishedRun
from crma.training.inference import device_of

IMAGES = 8  # Each takes a backward pass through two models.
LEAST_SIDE = 4  # A coarser heat map shows nothing, so it is used only if no layer has a finer one.
MOST_PREFIX = 8  # A transformer has at most so many class and register tokens before its patches.
OPACITY = 0.68  # The image must still show through the heat map.


def heat_maps(run: FinishedRun) -> list[dict[str, Any]] | None:
    """Return each model's label and heat map for a few images, changed labels first."""
    preprocessor, classes = run.preprocessor, run.data.task.classes
    if isinstance(preprocessor, TablePreprocessor) and "image" in preprocessor.encoders:
        backbone = preprocessor.encoders["image"].backbone()
        encoder, framing = (
            with_normalisation(backbone).requires_grad_(False),
            Framing(**backbone.preparation),
        )
    elif preprocessor.gives_pixels:
        encoder, framing = None, Framing(run.values.shape[1])
    else:
        return None
    rows = gallery.chosen(run, IMAGES)
    changed = rows.get("changed", rows["sure"])[: IMAGES // 2]
    labels = {"after": run.labels}
    if run.unadapted_labels is not None:
        labels = {"before": run.labels.copy()} | labels
        labels["before"][run.rows] = run.unadapted_labels
    models = {"before": run.unadapted, "after": run.model.classifier}
    assert isinstance(run.predictions, Predictions)
    compared = run.rows[np.argsort(-run.predictions.confidence[run.rows])]
    sure = gallery.varied(compared, run.labels)
    cards = []
    for row in list(dict.fromkeys([*changed.tolist(), *sure[:IMAGES].tolist()]))[:IMAGES]:
        image = gallery.pixels(run, row, framing)
        card: dict[str, Any] = {"id": run.data.target.raw.ids[row]}
        for stage, predicted in labels.items():
            classifier = models[stage]
            assert classifier is not None
            label, answer = predicted[row], _pixel_classifier(encoder, classifier, run, row)
            heat_map = heat(encoder or classifier, answer, torch.tensor(image)[None], label)
            shown = None if heat_map is None else gallery.jpeg(_overlaid(image, heat_map))
            card[stage] = {"label": classes[label], "image": shown}
        cards.append(card | {"image": gallery.jpeg(image)})
    return cards


def _pixel_classifier(
    encoder: nn.Module | None, classifier: nn.Module, run: FinishedRun, row: int
) -> Callable[[Tensor], Tensor]:
    """Return a function from pixels [1, S, S, 3] to probabilities. Other columns are `row`'s."""
    preprocessor, device = run.preprocessor, device_of(classifier)

    def answer(pixels: Tensor) -> Tensor:
        if encoder is None or not isinstance(preprocessor, TablePreprocessor):
            return classifier(as_inputs(pixels.to(device)).requires_grad_())
        place = next(
            place for spec, place in preprocessor.column_slices().items() if spec.kind == "image"
        )
        stored = torch.tensor(run.data.target.values[row])[None]
        embedding = functional.normalize(encoder(pixels.float().requires_grad_())).double()
        raw = functional.pad(embedding, (place.start, stored.shape[1] - place.stop))
        stored[:, place] = preprocessor.scaled(raw)[:, place]
        return classifier(stored.to(device))

    return answer


def heat(
    watched: nn.Module, answer: Callable[[Tensor], Tensor], pixels: Tensor, label: int
) -> Tensor | None:
    """Return a map from 0 to 1, from the last layer of `watched` whose places affect the answer.

    In a transformer the places are its patches' tokens, as a layer norm leaves them. There is no
    map if nothing has a gradient, as with decision trees.
    """
    with torch.inference_mode(False), torch.enable_grad(), _recording(watched) as layers:
        p = answer(pixels)[0]
        if not (p.requires_grad and layers):
            return None
        others = p[torch.arange(len(p), device=p.device) != label].sum()
        odds = (p[label] + 1e-30).log() - (others + 1e-30).log()
        slopes = torch.autograd.grad(odds, layers, materialize_grads=True)
    maps = []
    for layer, slope in zip(layers, slopes, strict=True):
        grid, gradient = _as_grid(layer.detach()), _as_grid(slope)
        if grid is not None and gradient is not None:
            # A convolution's places keep their own slopes. Where pooling follows, those are all
            # their mean, as in Grad-CAM; where it does not, the mean would misplace the evidence.
            weights = (gradient.mean((1, 2), True) if layer.ndim == 3 else gradient).nan_to_num()
            maps += [(weights * grid).sum(0)] if weights.any() else []
    if not maps:
        return None
    heat_map = ([grid for grid in maps if len(grid) >= LEAST_SIDE] or maps)[-1].cpu()
    heat_map = (heat_map - heat_map.median().clamp_max(0)).relu()  # Weak answers get a map too.
    return heat_map / heat_map.max().clamp_min(1e-30)


@contextmanager
def _recording(module: nn.Module) -> Iterator[list[Tensor]]:
    """Record the layers' outputs that may be maps, in order. Attention matrices are skipped."""
    layers: list[Tensor] = []

    def record(layer: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.requires_grad and len(output) == 1:
            normed = isinstance(layer, nn.LayerNorm | nn.RMSNorm)
            plain = not isinstance(layer, nn.Dropout | nn.Identity | nn.Softmax | nn.Linear)
            if (output.ndim == 3 and normed) or (output.ndim == 4 and plain):
                layers.append(output)

    with ExitStack() as hooks:
        for layer in module.modules():
            hooks.enter_context(layer.register_forward_hook(record))
        yield layers


def _as_grid(output: Tensor) -> Tensor | None:
    """Return a layer's output as [channels, side, side], whichever way it is laid out."""
    x = output[0]
    if x.ndim == 2:
        side = math.isqrt(len(x))
        square = side > 1 and len(x) - side**2 <= MOST_PREFIX
        return x[-(side**2) :].T.unflatten(1, (side, side)) if square else None
    if x.shape[1] != x.shape[2] and x.shape[0] == x.shape[1]:
        x = x.permute(2, 0, 1)
    return x if x.shape[1] == x.shape[2] > 1 else None


def _overlaid(image: NDArray[np.uint8], heat_map: Tensor) -> NDArray[np.uint8]:
    """Lay the map over the image, in a scale that grows lighter and so can be read in grey."""
    from matplotlib import colormaps

    smooth = functional.interpolate(heat_map[None, None], image.shape[:2], mode="bicubic")
    colours = 255 * colormaps["viridis"](smooth[0, 0].clamp(0, 1).numpy())[..., :3]
    return (OPACITY * colours + (1 - OPACITY) * image.mean(2, keepdims=True)).astype(np.uint8)
