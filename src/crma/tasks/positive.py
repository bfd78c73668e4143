"""Which of two classes is the positive one, whose probability is the risk."""

from collections.abc import Sequence

from crma.tasks.classes import class_key

POSITIVE = ("1", "1.0", "+1", "yes", "y", "true", "positive", "pos", "present")
NEGATIVE = (
    *("0", "0.0", "-1", "no", "n", "false", "negative", "neg", "absent", "none"),
    *("normal", "healthy", "benign", "control", "alive", "survived"),
)


def usual_positive(classes: Sequence[str], source_counts: Sequence[Sequence[int]]) -> str | None:
    """Return the class that its name marks as positive, or else the rarer one."""
    if len(classes) != 2:
        return None
    keys = [*map(class_key, classes)]
    if sorted(keys) == ["1", "2"]:  # Either may be the code for an event.
        keys = ["", ""]
    sizes = map(sum, zip(*source_counts, strict=True))
    ranks = [(k in NEGATIVE, k not in POSITIVE, n) for k, n in zip(keys, sizes, strict=True)]
    return classes[ranks[1] <= ranks[0]]
