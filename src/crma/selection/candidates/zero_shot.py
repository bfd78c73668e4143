"""Zero-shot classification of photos, for an encoder that reads text too."""

from functools import cached_property

import numpy as np

from crma.encoders import names
from crma.errors import CrmaError
from crma.modalities import TablePreprocessor
from crma.nn.shallow import Names
from crma.selection.candidates.base import Candidate
from crma.selection.candidates.pooled import PooledData


class ZeroShot(Candidate):
    description = "a match of each image to the class names"
    needs_validation = True  # The names may be mere codes.

    def applies(self, data: PooledData) -> bool:
        return self._model is not None

    def fit(self, data: PooledData) -> Names:
        assert self._model is not None
        return self._model

    @cached_property
    def _model(self) -> Names | None:
        table = self.context.preprocessor
        if not isinstance(table, TablePreprocessor) or len(table.columns) > 1:
            return None
        if "image" not in table.encoders or not table.scaling:
            return None
        try:
            embedded = names.embed(table.encoders["image"], self.context.spec.task.classes)
        except CrmaError:
            self.context.reporter.info(
                "The class names are not used, as the encoder could not read them."
            )
            return None
        if embedded is None:
            return None
        n_early_features = table.numbers_held - embedded.shape[1]  # The names have none.
        return Names(**vars(table.scaling), names=np.pad(embedded, ((0, 0), (0, n_early_features))))
