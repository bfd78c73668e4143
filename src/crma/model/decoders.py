"""The last part of a model, from a classifier's or a regressor's outputs to its predictions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from crma.diagnostics.calibration import Calibrator
from crma.diagnostics.decision_rule import DecisionRule
from crma.diagnostics.intervals import PredictionIntervals
from crma.diagnostics.regression_assessment import as_probabilities
from crma.io.predictions import NumericPredictions, Predictions
from crma.model import onnx_outputs
from crma.tasks.classification import Classification
from crma.tasks.metrics import threshold_of
from crma.tasks.regression import Regression


class ClassDecoder(nn.Module):
    """It gives calibrated probabilities, [N, K]. Formats 1 and 2 have no calibrator or rule."""

    output_name, dtype = "probabilities", np.float32

    def __init__(
        self, task: Classification, calibrator: Calibrator | None, rule: DecisionRule | None
    ) -> None:
        super().__init__()
        self.task, self.calibrator, self.rule = task, calibrator, rule
        self.width = task.n_outputs

    @property
    def decision(self) -> dict[str, Any]:
        if self.rule is None:
            return {"decision_weights": 1, "least_confidence": 0}
        weights, least = self.rule.decision_weights.numpy(), float(self.rule.least_confidence)
        return {"decision_weights": weights, "least_confidence": least}

    def forward(self, outputs: Tensor) -> Tensor:
        return self.calibrator(outputs) if self.calibrator else outputs

    def for_novelty(self, outputs: Tensor) -> Tensor:
        return outputs

    def predictions(
        self,
        ids: list[str],
        decoded: NDArray[Any],
        unfamiliar: NDArray[np.bool_] | None,
        **rest: Any,
    ) -> Predictions:
        rest |= self.decision | {
            "positive": self.task.positive,
            "in_given_type": self.task.in_given_type,
        }
        return Predictions(ids, self.task.classes, decoded, unfamiliar=unfamiliar, **rest)

    def finish_onnx(self, model: Any) -> dict[str, Any]:
        """Add the outputs that users read, and return what the file's metadata says of them."""
        onnx_outputs.append_labels(
            model, self.task.classes, self.task.positive_index, **self.decision
        )
        threshold = threshold_of(self.decision["decision_weights"], self.task.positive_index)
        rule = {"positive": self.task.positive, "threshold": threshold}
        rule["least_confidence"] = self.decision["least_confidence"]
        return {"classes": self.task.classes, "decision_rule": rule}


class NumberDecoder(nn.Module):
    """It gives each sample's value and the ends of its interval, [N, 3]."""

    output_name, dtype, width = "value_and_interval", np.float64, 3

    def __init__(self, task: Regression, calibrator: PredictionIntervals) -> None:
        super().__init__()
        self.task, self.calibrator = task, calibrator

    def forward(self, outputs: Tensor) -> Tensor:
        return self.calibrator(outputs, self.task)

    def for_novelty(self, outputs: Tensor) -> Tensor:
        return as_probabilities(outputs, self.task)

    def predictions(
        self,
        ids: list[str],
        decoded: NDArray[Any],
        unfamiliar: NDArray[np.bool_] | None,
        **rest: Any,
    ) -> NumericPredictions:
        values, intervals = decoded[:, 0].copy(), decoded[:, 1:].copy()
        return NumericPredictions(ids, values, intervals, decimals=self.task.decimals, **rest)

    def finish_onnx(self, model: Any) -> dict[str, Any]:
        onnx_outputs.append_values(model)
        return {}


type Decoder = ClassDecoder | NumberDecoder
