"""The methods, metrics and candidates that can be chosen by name.

A built-in one is a line here, and is imported only when it is used. A user's own adds itself when
its class is defined, as in `class Mine(Method, name="mine")`.
"""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from crma.config import method_options as groups
from crma.config.options import Options
from crma.errors import CrmaError

if TYPE_CHECKING:
    from crma.methods.base import Method
    from crma.selection.candidates.base import Candidate
    from crma.selection.regression.base import RegressionCandidate
    from crma.tasks.metrics import Metric

AUTO = "auto"  # It is given as a method, but it selects among others and has no class.


class Entry(NamedTuple):
    source: str | type  # a user's class, or `module:Class` within the registry's package
    options: type[Options] = Options


class Registry[T](Mapping[str, type[T]]):
    def __init__(self, noun: str, package: str, entries: dict[str, Entry]) -> None:
        self.noun, self.package, self.entries = noun, package, entries

    def __getitem__(self, name: str) -> type[T]:
        source = self.entries[name].source
        return resolve_name(f"{self.package}.{source}") if isinstance(source, str) else source

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def add(
        self, name: str, cls: type[T], options: type[Options] = Options, *, needs: str | None = None
    ) -> None:
        """Register a user's class. Its own module may define it again, as a notebook does."""
        if needs and not hasattr(cls, needs):
            raise CrmaError(f"The {self.noun} {name} has no `{needs}`. Give its class one.")
        earlier = self.plugins().get(name)
        redefined = earlier is not None and earlier.__module__ == cls.__module__
        if name == AUTO or (name in self and not redefined):
            raise CrmaError(
                f"There is a {self.noun} called {name} already. Give yours another name."
            )
        self.entries[name] = Entry(cls, options)

    def plugins(self) -> dict[str, type]:
        """Return the classes that users have added, by name."""
        return {name: e.source for name, e in self.entries.items() if not isinstance(e.source, str)}


METHODS: Registry[Method] = Registry(
    "method",
    "crma.methods",
    {
        "source-only": Entry("source_only:SourceOnly"),
        "pooled": Entry("source_only:Pooled"),
        "dan": Entry("dan:Dan", groups.AlignmentOptions),
        "dann": Entry("dann:Dann", groups.AlignmentOptions),
        "adda": Entry("adda:Adda", groups.TwoStageOptions),
        "mcd": Entry("mcd:Mcd", groups.McdOptions),
        "mdan": Entry("mdan:Mdan", groups.MdanOptions),
        "dctn": Entry("dctn:Dctn", groups.DctnOptions),
        "m3sda": Entry("m3sda:M3sda", groups.M3sdaOptions),
        "m3sda-beta": Entry("m3sda:M3sdaBeta", groups.M3sdaBetaOptions),
        "mdda": Entry("mdda:Mdda", groups.TwoStageOptions),
        "ltc-msda": Entry("ltc_msda:LtcMsda", groups.LtcOptions),
        "crma": Entry("crma:Crma", groups.CrmaOptions),
        "source-views": Entry("views:SourceViews", groups.ViewOptions),
        "crma-views": Entry("views:CrmaViews", groups.ViewOptions),
    },
)
# The forms that these methods take where the label is a number.
REGRESSION_METHODS: Registry[Method] = Registry(
    "method",
    "crma.methods",
    {
        "source-only": Entry("regression:SourceOnlyRegressor"),
        "pooled": Entry("regression:PooledRegressor"),
        "crma": Entry("regression:CrmaRegressor"),
    },
)
METRICS: Registry[Metric] = Registry(
    "metric",
    "crma.tasks",
    {
        "accuracy": Entry("metrics:Accuracy"),
        "balanced": Entry("metrics:BalancedAccuracy"),
        "auc": Entry("risk_metrics:Auc"),
        "f1": Entry("risk_metrics:F1"),
        "mae": Entry("error_metrics:MeanAbsoluteError"),
        "rmse": Entry("error_metrics:RootMeanSquaredError"),
    },
)
CANDIDATES: Registry[Candidate] = Registry(
    "candidate",
    "crma.selection.candidates",
    {
        "linear": Entry("unadapted:LogisticRegression"),
        "kernel": Entry("unadapted:KernelRidge"),
        "trees": Entry("unadapted:ExtraTrees"),
        "boosted": Entry("boosting:BoostedTrees"),
        "discriminant": Entry("discriminant:Discriminant"),
        "names": Entry("zero_shot:ZeroShot"),
        "self-trained": Entry("self_training:SelfTrainedKernel"),
        "self-trained-linear": Entry("self_training:SelfTrainedLinear"),
        "smoothed": Entry("self_training:LabelPropagation"),
        "centred": Entry("centred:CentredKernel"),
        "centred-discriminant": Entry("discriminant:CentredDiscriminant"),
        "whitened": Entry("discriminant:WhitenedDiscriminant"),
        "relevant": Entry("relevant:RelevantKernel"),
        "centred-relevant": Entry("relevant:CentredRelevantKernel"),
        "crma": Entry("network:CrmaNetwork"),
    },
)
REGRESSORS: Registry[RegressionCandidate] = Registry(
    "candidate",
    "crma.selection.regression",
    {
        "median": Entry("ridges:Median"),
        "linear": Entry("ridges:LinearRegression"),
        "ridge": Entry("ridges:RidgeRegression"),
        "kernel": Entry("ridges:KernelRegression"),
        "trees": Entry("trees:Forest"),
        "boosted": Entry("trees:BoostedTrees"),
        "boosted-ridge": Entry("trees:BoostedRidge"),
        "source-only": Entry("networks:UnadaptedNetwork"),
        "reweighted": Entry("ridges:ReweightedKernel"),
        "centred": Entry("ridges:CentredRidge"),
        "centred-kernel": Entry("ridges:CentredKernel"),
        "transported": Entry("ridges:TransportedRidge"),
        "crma": Entry("networks:CrmaNetwork"),
    },
)


def method_options() -> dict[str, type[Options]]:
    """Return the group of options of each value that `--method` takes."""
    return {AUTO: groups.AutoOptions} | {n: e.options for n, e in METHODS.entries.items()}
