"""The options that all methods share, written once for the command line and the API."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from crma.config.method_options import AutoOptions, CrmaOptions
from crma.config.options import Options, flag, names, option
from crma.config.registry import METRICS, method_options
from crma.errors import CrmaError, suggestion


@dataclass(frozen=True)
class ReadOptions(Options):
    """How to read a table. A model keeps these, to read new tables in the same way."""

    label: str | None = option(
        None, "The column to predict, or one-hot columns as A,B,C. [default: label]"
    )
    domain: str | None = option(None, "The column that names each row's site or batch.")
    id: str | None = option(None, "A column to use as the id in the predictions.")
    group: str | None = option(
        None, "A column of subjects, such as patients. Cross-validation keeps their rows together."
    )
    missing: tuple[str, ...] = option((), "A value that means missing.", form="COLUMN=VALUE")
    ignore: tuple[str, ...] = option((), "A column to leave out.", form="COLUMN")
    columns: tuple[str, ...] = option(
        (),
        "What a column holds: number, category, date, text, image, signal or vector.",
        form="COLUMN=KIND",
        values=("number", "category", "date", "text", "image", "signal", "vector"),
    )
    window: int | None = option(
        None, "Cut a table of long recordings into windows of so many rows.", least=8, most=10**6
    )
    header: bool = option(
        True, "A text file's first row names its columns. If not, they are c1, c2 and so on."
    )
    encoding: str | None = option(None, "The encoding of non-Unicode CSVs, such as cp1252.")
    decimal: str | None = option(
        None, "The decimal mark, if it is ambiguous.", choices=("point", "comma")
    )
    dates: str | None = option(
        None,
        "The order of day and month, if it is ambiguous.",
        choices=("day-first", "month-first"),
    )

    def updated(self, given: Mapping[str, Any]) -> ReadOptions:
        """This layout, as changed for one more table. Stand-ins for empty add to those known."""
        for key in given.keys() - {*READING}:
            raise CrmaError(f"There is no option {key}.{suggestion(key, [*READING, 'target'])}")
        changed = replace(self, **given)
        return replace(changed, missing=tuple(dict.fromkeys(self.missing + changed.missing)))


READING = (
    "label",
    "domain",
    "id",
    "missing",
    "header",
    "encoding",
    "decimal",
    "dates",
)  # may differ for new data


@dataclass(frozen=True)
class Settings(ReadOptions, flags=True):
    """What all methods share. An option left as None is chosen from the data."""

    method: str = option(
        "auto", f"How to adapt: {', '.join(method_options())}.", among=method_options
    )
    task: str | None = option(
        None,
        "Whether the labels are classes or numbers. [default: regression for a measurement]",
        choices=("classification", "regression"),
    )
    metric: str | None = option(
        None,
        "The score to optimise and estimate: accuracy, balanced (accuracy), auc or f1; for a "
        "number, mae or rmse. [default: accuracy or mae, but auto takes balanced if one of two "
        "classes is rare]",
        among=METRICS.keys,
    )
    positive: str | None = option(
        None,
        "Of two classes, the one whose risk is given. [default: 1, yes and the like, or the rarer]",
        is_label=True,
    )
    threshold: float | None = option(
        None, "Predict the positive class above this risk.", above=0, below=1
    )
    sensitivity: float | None = option(
        None, "Set the threshold to find this share of the positive class.", above=0, below=1
    )
    abstain: float | None = option(
        None, "Label only the samples on which this accuracy is expected.", above=0, below=1
    )
    target_labels: str | None = option(
        None, "A table of id and label for some of the target's samples, to train on as well."
    )
    encoder: str | None = option(
        None,
        "For images: compact, lenet, or a timm or open_clip model. For text: a sentence-embedding "
        "model. For signals: compact, or a speech model. Give a name or a folder. "
        "[default: depends on the data]",
    )
    text_encoder: str | None = option(None, "The text encoder, if there are images too.")
    alignment: str | None = option(
        None,
        "What to equalise between the domains' signals. [default: what cross-validates best]",
        choices=("none", "gain", "channels", "spectrum", "both"),
    )
    finetune: bool = option(False, "Train a pretrained encoder further, instead of freezing it.")
    pretrained: bool = option(True, "Start a timm model from its published weights.")
    frozen_batch_norm: float | None = option(
        None,
        "The share of a fine-tuned network's batch-norm layers, counted from the last, that keep "
        "their pretrained statistics. [default: 0.5]",
        least=0,
        most=1,
    )
    precision: str | None = option(
        None,
        "int8 or fp32 for a frozen encoder; bf16 or fp32 for a network that is trained. "
        "[default: depends on the device]",
        choices=("int8", "bf16", "fp32"),
    )
    image_size: int | None = option(
        None,
        "Resize images to this many pixels a side. [default: automatic]",
        least=16,
        most=1024,
    )
    steps: int | None = option(None, "Training steps. [default: automatic]", least=1)
    epochs: float | None = option(
        None, "Passes over the largest source, instead of --steps.", above=0
    )
    full_length: bool = option(False, "Keep training even if the model loses some classes.")
    schedule: str | None = option(
        None, "The learning rate schedule. [default: cosine]", choices=("cosine", "constant")
    )
    batch_size: int | None = option(
        None, "Samples from each domain in a step. [default: automatic]", least=2, most=4096
    )
    learning_rate: float | None = option(
        None, "Adam's initial learning rate. [default: automatic]", above=0, most=1
    )
    augment: bool = option(True, "Randomly shift, scale and relight the source images or signals.")
    seed: int = option(0, "The same seed gives the same result.", least=0, below=2**32)
    device: str = option(
        "auto", "auto (CUDA if there is one, else the CPU), cpu, cuda, cuda:N, or mps (untested)."
    )
    graphs: bool = option(False, "Replay training steps as CUDA graphs (untested).")
    method_options: Options = field(default_factory=AutoOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold and self.sensitivity:
            raise CrmaError("--sensitivity sets the threshold, so give only one of the two.")
        if self.abstain and self.sensitivity:
            raise CrmaError(
                "--abstain would drop the doubtful positives that --sensitivity promises to find, "
                "so give only one of the two."
            )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Settings:
        """Settings from one flat mapping of shared options and the chosen method's own."""
        shared = {key: value for key, value in given.items() if key in names(cls)}
        if given.keys() & names(CrmaOptions):  # they have flags of their own, which imply it
            shared.setdefault("method", "crma")
        method, groups = cls(**shared).method, method_options()
        own = {key: value for key, value in given.items() if key not in shared}
        for key in own.keys() - names(groups[method]):
            known = set(names(cls)).union(*map(names, groups.values()))
            if key in known:
                raise CrmaError(f"The method {method} has no option {flag(key)}. Leave it out.")
            raise CrmaError(f"There is no option {key}.{suggestion(key, known)}")
        return cls(**shared, method_options=groups[method](**own))

    def flat(self) -> dict[str, Any]:
        """The inverse of `of`."""
        shared = {name: getattr(self, name) for name in names(Settings)}
        listed = {name: list(value) for name, value in shared.items() if isinstance(value, tuple)}
        return shared | listed | asdict(self.method_options)

    @property
    def fine_tunes(self) -> bool:
        """Whether a pretrained network is trained further."""
        return self.finetune and self.pretrained

    @property
    def sets_threshold(self) -> bool:
        return bool(self.threshold or self.sensitivity)

    def read_options(self) -> ReadOptions:
        return ReadOptions(**{name: getattr(self, name) for name in names(ReadOptions)})
