"""MDAN: multi-source domain-adversarial networks (Zhao et al., 2018)."""

from collections.abc import Iterator

from torch import Tensor

from crma.config.method_options import MdanOptions
from crma.data.batches import Batch
from crma.methods.base import Method, Update
from crma.nn.critics import Critics, domain_loss, reverse_gradient
from crma.nn.network import Network


def worst_source(errors: Tensor, domain_losses: Tensor, options: MdanOptions) -> Tensor:
    """Return the bound's maximum over sources, from their class and domain losses, [M]."""
    if options.hard:
        return errors.max() + options.weight * domain_losses.min()
    return (options.gamma * (errors + options.weight * domain_losses)).logsumexp(0) / options.gamma


class Mdan(Method):
    def __init__(self, network: Network, options: MdanOptions) -> None:
        super().__init__(network, options)
        self.critics = Critics(network.sources, network.width, hidden=())

    @classmethod
    def pools_heads(cls) -> bool:
        return True

    def updates(self, batch: Batch, progress: float) -> Iterator[Update]:
        network = self.network
        sources, target = network.by_domain(batch.sources, batch.target)
        log_p = network.heads.own(sources.flatten(0, 1))[0, 0].unflatten(0, sources.shape[:2])
        errors = -log_p.gather(2, batch.labels[..., None]).mean((1, 2))
        scores = (self.critics(reverse_gradient(x, 1)) for x in (sources, target))
        confusion = domain_loss(*scores) / 2  # the mean over source and target together
        loss = worst_source(errors, confusion, self.options)
        yield Update("joint", loss, (network, self.critics))
