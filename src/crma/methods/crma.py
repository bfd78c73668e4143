"""CRMA: Algorithm 1 of Luo, Zhang, Lu and Yi (2021). docs/method.md lists the departures."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from crma import losses, ranks
from crma.config.method_options import CrmaOptions
from crma.config.settings import Settings
from crma.data.batches import Batch
from crma.methods.base import Method, Update
from crma.nn.network import Network

# A pretrained network has features to lose, and diverges at about five times this.
AST_WEIGHT = 0.4
COMPACT_AST_WEIGHT = 2  # It learns from nothing, and gains from much more self-training.
# A pretrained network is soon sure of wrong labels. Self-training would fix them in place before
# the other updates have corrected them.
FINETUNED_AST_START = 0.5


def completed(options: CrmaOptions, settings: Settings, warmup: float) -> CrmaOptions:
    """Return the options with nothing left open. `warmup` is the usual one for the data."""
    start = FINETUNED_AST_START if settings.fine_tunes and not options.ast_scale else 0
    weight = COMPACT_AST_WEIGHT if settings.encoder == "compact" else AST_WEIGHT
    return replace(
        options,
        warmup=warmup if options.warmup is None else options.warmup,
        ast_start=start if options.ast_start is None else options.ast_start,
        ast_weight=options.ast_weight or weight,
    )


class Crma(Method):
    heads_each = 2
    options: CrmaOptions
    class_prior_ratio: Tensor  # [K]
    seen: Tensor  # target samples that self-training has met
    mean_discrepancy: Tensor  # [M]: L_intra^m, averaged over them
    mean_share: Tensor  # [M]: w_m / sum(w), averaged over them

    def __init__(self, network: Network, options: CrmaOptions) -> None:
        super().__init__(network, options)
        # How common each class is thought to be in the target, against an even share.
        self.register_buffer("class_prior_ratio", torch.ones(network.classes), persistent=False)
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean_discrepancy", torch.zeros(network.heads.sources))
        self.register_buffer("mean_share", torch.zeros(network.heads.sources))

    def phase(self, progress: float) -> Hashable:
        return progress < (self.options.warmup or 0), progress < (self.options.ast_start or 0)

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        options, features = self.options, self.network.features
        extractor, heads = self.network.extractor, self.network.heads

        loss = self.source_loss(features(batch.sources, heads.sources), batch.labels)
        yield Update("source", loss, (extractor, heads))
        if progress < (options.warmup or 0):
            return

        inter = options.inter and heads.sources > 1
        if options.intra or inter:
            # The second update leaves the extractor alone, so the third can share this pass.
            target = features(batch.target)
            if options.intra:
                with torch.no_grad():
                    sources = features(batch.sources, heads.sources)
                loss = self.source_loss(sources, batch.labels)
                loss = loss - losses.intra_loss(self.compared(heads(target.detach())))
                yield Update("disagree", loss, (heads,))  # Eq. 2

            p = self.compared(heads(target))
            loss = options.intra * losses.intra_loss(p)
            loss = loss + inter * options.alpha * losses.inter_loss(p)
            yield Update("align", loss, (extractor,))  # Eq. 7

        if options.ast and progress >= (options.ast_start or 0):
            loss = self.self_training(heads(features(batch.target)))
            yield Update("self-train", loss, (extractor, heads))

    def compared(self, outputs: Tensor) -> Tensor:
        """Return the heads' outputs in the form that their discrepancies are measured in."""
        return outputs.exp()

    def self_training(self, log_p: Tensor) -> Tensor:
        """Eq. 8 to 11. The authorities, beta and the pseudo labels carry no gradient."""
        fixed = log_p.detach()
        weights = self.weigh(fixed)
        beta = losses.beta(weights, self.mean_discrepancy)
        if self.options.ensemble == "uniform":
            weights = torch.ones_like(weights)
        log_pseudo = losses.log_pseudo_labels(fixed, weights)
        if self.options.ast_scale:  # the printed form
            return self.options.ast_scale * losses.self_training_loss(log_p, log_pseudo, beta)
        beta = beta / ranks.mean(beta.mean())
        class_shares = ranks.mean((beta[:, None] * log_pseudo.exp()).mean(0))
        log_pseudo = losses.sharpened(log_pseudo, class_shares / self.class_prior_ratio)
        weight = self.options.ast_weight or AST_WEIGHT
        return weight * losses.self_training_loss(log_p, log_pseudo, beta)

    def weigh(self, log_p: Tensor) -> Tensor:
        """Eq. 9's authorities [M, B], after this batch has joined the running means."""
        discrepancies = losses.pair_discrepancy(self.compared(log_p))
        self.seen += discrepancies.shape[1]
        new = discrepancies.shape[1] / self.seen.to(log_p.dtype)
        self.mean_discrepancy.lerp_(ranks.mean(discrepancies.mean(1)), new)
        weights = losses.authorities(discrepancies, self.mean_discrepancy, self.options.lambda_)
        self.mean_share.lerp_((weights / weights.sum(0)).mean(1), new)
        return weights

    def authority(self) -> list[float] | None:
        return losses.as_shares(self.mean_share) if self.seen else None
