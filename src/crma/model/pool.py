"""Some of the target's samples as the model sees them, to pick from for labelling."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crma.data.domain import Indices
from crma.data.raw import RawDomain
from crma.diagnostics import picking
from crma.methods.ensemble import network_of
from crma.model.decoders import ClassDecoder
from crma.progress import Reporter
from crma.training import inference

if TYPE_CHECKING:
    from crma.model.model import Model

MOST_ROWS = 5000  # A random part of a larger target has as good samples to pick.


@dataclass(frozen=True)
class Pool:
    rows: Indices  # of the target
    x: Tensor  # the model's inputs if they are vectors, or else its features
    probabilities: Tensor  # weighted so that the label has the highest
    doubt: Tensor
    groups: Indices  # each sample's new group, or -1

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, target: RawDomain, known: Sequence[int], others: Indices) -> Self:
        """The `known` rows have labels, and the `others` are in random order."""
        rows = np.array([*others[:MOST_ROWS], *sorted(known)[: picking.MOST_KNOWN]], np.int64)
        preprocessor, decoder, novelty = model.spec.preprocessor, model.decoder, model.novelty
        batch_size, parts = preprocessor.inference_batch_size, []
        network = None if model.spec.architecture.takes_vectors else network_of(model.classifier)
        reading = model.read_context(Reporter(quiet=True, mute=True))
        for chunk in preprocessor.transform(target.take(rows), reading):
            values, x = chunk.values, preprocessor.sketch(chunk.values)
            outputs = torch.from_numpy(
                inference.probabilities(model.classifier, values, batch_size)
            )
            groups = novelty.groups(x) if novelty else torch.full((len(x),), -1)
            if isinstance(decoder, ClassDecoder):
                weights = torch.as_tensor(decoder.decision["decision_weights"])
                probabilities = functional.normalize(decoder(outputs) * weights, p=1)
                doubt = picking.doubt_of(probabilities)
                if novelty:  # What the sources do not cover is in doubt, however sure the model is.
                    doubt[torch.from_numpy(novelty.is_unfamiliar(x, outputs))] = 1
            else:
                probabilities = decoder.for_novelty(outputs)
                doubt = decoder.calibrator.sizes(outputs)
            if network:
                x = torch.from_numpy(
                    inference.outputs(network, network.representation, values, batch_size)
                )
            parts.append((x.float(), probabilities, doubt, groups))
        x, probabilities, doubt, groups = map(torch.cat, zip(*parts, strict=True))
        return cls(rows, x, probabilities, doubt, groups.numpy())

    def picks(self, taken: Collection[int], size: int) -> list[int]:
        """Return the target's rows that would teach most, besides those that are `taken`."""
        known = np.flatnonzero(np.isin(self.rows, [*taken])).tolist()
        return self.rows[picking.pick(self.x, self.probabilities, self.doubt, known, size)].tolist()
