"""Classification: how labels become a model's outputs, and how outputs become labels again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from crma.tasks.classes import class_key, shared_classes
from crma.tasks.labels import match_class
from crma.tasks.positive import usual_positive

RARE_SHARE = 0.25  # of an even share. Accuracy alone gives no reason to predict a rarer class.


@dataclass(frozen=True)
class Classification:
    """The task of predicting one of several classes. A model has one output for each."""

    name: ClassVar[str] = "classification"
    default_metric: ClassVar[str] = "accuracy"

    classes: list[str]
    label_type: str = "str"  # of labels that came as Python values: str, int, float or bool
    positive: str | None = None  # of two classes, the one whose probability is the risk

    @classmethod
    def from_labels(
        cls,
        labels: Mapping[str, Sequence[str]],
        label_types: Collection[str],
        exempt: str | None = None,
    ) -> Self:
        """Return the task of each source's `labels`. The `exempt` source need share no class."""
        classes, types = shared_classes(labels, exempt), set(label_types)
        if types <= {"int", "float"}:
            return cls(sorted(classes, key=float), "float" if "float" in types else "int")
        return cls(classes, types.pop() if len(types) == 1 else "str")

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    def with_positive(self, given: str | None, source_counts: Sequence[Sequence[int]]) -> Self:
        if given is None:
            return replace(self, positive=usual_positive(self.classes, source_counts))
        return replace(self, positive=match_class(given, self.classes))

    def encode(self, labels: Sequence[str]) -> NDArray[np.int64]:
        """Return the index of each label's class, or -1 if it has none."""
        by_key = {class_key(name): index for index, name in enumerate(self.classes)}
        indices = {label: by_key.get(class_key(label), -1) for label in set(labels)}
        return np.array([indices[label] for label in labels])

    def in_given_type(self, labels: NDArray[np.str_]) -> NDArray[Any]:
        """Return labels in the type that training had them in. An empty one stays empty text."""
        if self.label_type == "str":
            return labels
        if not (is_given := labels != "").all():
            mixed = labels.astype(object)
            mixed[is_given] = self.in_given_type(labels[is_given]).tolist()
            return mixed
        return labels == "True" if self.label_type == "bool" else labels.astype(self.label_type)

    def learnt_outputs(self, source_counts: Sequence[Sequence[int]]) -> NDArray[np.bool_]:
        """Return which outputs each source's heads have, [M, K].

        A class that only an excluded source has is an output of all heads.
        """
        present = np.array(source_counts) > 0
        return present | ~present.any(0)


def rare_classes(counts: NDArray[np.int64]) -> NDArray[np.bool_]:
    return (counts > 0) & (counts < RARE_SHARE * counts.mean())
