"""The options of each built-in method."""

from dataclasses import dataclass

from crma.config.options import Options, option

# Pseudo labels take a few hundred steps to be worth learning from, however short the run.
VIEWS_WARMUP_STEPS, VIEWS_WARMUP_SHARES = 300, (0.15, 0.6)


@dataclass(frozen=True)
class CrmaOptions(Options, flags=True):
    intra: bool = option(True, "IntraDA: align the target with each source (Eq. 2 and 3).")
    inter: bool = option(True, "InterDA: make the sources agree on the target (Eq. 5).")
    ast: bool = option(True, "AST: train on the model's own target labels (Eq. 8 to 11).")
    ensemble: str = option(
        "adaptive",
        "Weight the sources in the pseudo labels adaptively (Eq. 9), or equally.",
        choices=("adaptive", "uniform"),
    )
    alpha: float = option(0.5, "Weight of InterDA (Eq. 7).", least=0)
    lambda_: float = option(0.1, "Weight of the running mean in Eq. 9.", least=0)
    ast_weight: float | None = option(
        None, "Weight of Eq. 10, on sharpened pseudo labels. [default: automatic]", above=0
    )
    ast_start: float | None = option(
        None,
        "Share of the steps before self-training starts. [default: automatic]",
        least=0,
        below=1,
    )
    ast_scale: float | None = option(
        None, "Use Eq. 10 as printed instead, times this factor; 1 is the paper's.", above=0
    )
    warmup: float | None = option(
        None,
        "Share of the steps that train on sources only. [default: automatic]",
        least=0,
        below=1,
    )


@dataclass(frozen=True)
class AutoOptions(Options):
    only: str | None = option(None, "Use this one candidate, instead of choosing among them.")


@dataclass(frozen=True)
class ViewOptions(Options):
    views: str = option(
        "shape", "How strongly to augment images.", choices=("colour", "shape", "gentle", "none")
    )
    warmup: float | None = option(
        None, "Share of the steps that train on sources only.", least=0, below=1
    )

    def completed(self, steps: int, augment: bool = True) -> ViewOptions:
        """Return these options, with nothing left open."""
        least, most = VIEWS_WARMUP_SHARES
        usual = min(max(least, VIEWS_WARMUP_STEPS / steps), most)
        warmup = usual if self.warmup is None else self.warmup
        return ViewOptions(self.views if augment else "none", warmup)


@dataclass(frozen=True)
class AlignmentOptions(Options):
    weight: float = option(1.0, "Weight of the alignment.", least=0)


@dataclass(frozen=True)
class TwoStageOptions(Options):
    pretrain: float = option(0.6, "Share of the steps on the sources only.", above=0, below=1)
    rate: float = option(0.02, "Factor on the learning rate after pretraining.", above=0)


@dataclass(frozen=True)
class McdOptions(Options):
    repeats: int = option(4, "Updates of the extractor in step C.", least=1)


@dataclass(frozen=True)
class M3sdaOptions(Options):
    weight: float = option(0.05, "Weight of the moment distance.", least=0)


@dataclass(frozen=True)
class M3sdaBetaOptions(M3sdaOptions, McdOptions):
    pass


@dataclass(frozen=True)
class MdanOptions(Options):
    weight: float = option(0.01, "Weight of the critics' loss (mu).", least=0)
    gamma: float = option(10.0, "Sharpness of the soft maximum.", above=0)
    hard: bool = option(False, "Take the hard maximum over sources.")


@dataclass(frozen=True)
class DctnOptions(Options):
    pretrain: float = option(0.4, "Share of the steps on the sources only.", above=0, below=1)
    rate: float = option(0.3, "Factor on the learning rate after pretraining.", above=0)
    rounds: int = option(4, "Rounds of alignment and relabelling.", least=1, most=100)
    threshold: float = option(0.9, "Confidence that a pseudo label needs.", least=0, most=1)


@dataclass(frozen=True)
class LtcOptions(Options):
    global_weight: float = option(20.0, "Weight of the relation between domains.", least=0)
    local_weight: float = option(0.01, "Weight of the closeness to prototypes.", least=0)
