"""Algorithm 1 of Luo, Zhang, Lu and Yi (2021), line by line, as one would first write it.

It imports nothing from crma and shares no work: a module for each head, a pass for each domain
and each line, and plain probabilities. The tests hold the product to it, and `step_speed.py`
times the product against it. Where the paper is silent, it chooses as docs/method.md says.
Line 8 has the product's departure from the paper, unless `ast_scale` asks for the printed form.
"""

import torch
from torch.nn.functional import cross_entropy


def d(p, q):
    """Eq. 4, for each sample."""
    return (p - q).abs().sum(dim=1) / p.shape[1]


def kl(p, q):
    """D_KL(p || q), for each sample."""
    return (p * (p.log() - q.log())).sum(dim=1)


class Transcription:
    """`F` maps images to features. `C` lists, for each source, a pair of heads that give logits."""

    def __init__(
        self,
        F,
        C,
        *,
        ast_weight=0.4,
        ast_scale=None,
        alpha=0.5,
        lambda_=0.1,
        intra=True,
        inter=True,
        ast=True,
        ensemble="adaptive",
    ):
        self.F, self.C, self.M = F, C, len(C)
        self.alpha, self.lambda_ = alpha, lambda_
        self.ast_weight, self.ast_scale = ast_weight, ast_scale
        self.intra, self.inter, self.ast, self.ensemble = intra, inter, ast, ensemble
        self.optimiser_F = torch.optim.Adam(F.parameters())
        self.optimiser_C = torch.optim.Adam(
            [weight for pair in C for head in pair for weight in head.parameters()]
        )
        self.sum_of_L_intra = [0.0] * self.M
        self.samples_seen = 0

    def set_rates(self, rate_F, rate_C):
        self.optimiser_F.param_groups[0]["lr"] = rate_F
        self.optimiser_C.param_groups[0]["lr"] = rate_C

    def update(self, loss, *optimisers):
        self.optimiser_F.zero_grad()
        self.optimiser_C.zero_grad()
        loss.backward()
        for optimiser in optimisers:
            optimiser.step()
        return loss.item()

    def p(self, x):
        """(p_m^a, p_m^b) for each source m."""
        features = self.F(x)
        return [(a(features).softmax(dim=1), b(features).softmax(dim=1)) for a, b in self.C]

    def L_src(self, sources):
        """Eq. 1."""
        loss = 0
        for (x_m, y_m), (a, b) in zip(sources, self.C, strict=True):
            features = self.F(x_m)
            loss = loss + cross_entropy(a(features), y_m) + cross_entropy(b(features), y_m)
        return loss

    def L_intra(self, p):
        """Eq. 3."""
        return sum(d(p_a, p_b) for p_a, p_b in p).mean()

    def L_inter(self, p):
        """Eq. 5 and 6."""
        p_hat = [(p_a + p_b) / 2 for p_a, p_b in p]
        pairs = [(m, n) for m in range(self.M) for n in range(m + 1, self.M)]
        return sum(d(p_hat[m], p_hat[n]) for m, n in pairs).mean()

    def pseudo_labels(self, p):
        """Eq. 8, 9 and 11: P and beta."""
        L = [d(p_a, p_b) for p_a, p_b in p]
        self.samples_seen += len(L[0])
        for m in range(self.M):
            self.sum_of_L_intra[m] += L[m].sum().item()
        L_bar = [total / self.samples_seen for total in self.sum_of_L_intra]
        w = [1 / (L[m] + self.lambda_ * L_bar[m]) for m in range(self.M)]
        P = 0
        for m, (p_a, p_b) in enumerate(p):
            share = (w[m] / sum(w))[:, None] if self.ensemble == "adaptive" else 1 / self.M
            P = P + share * (p_a + p_b) / 2
        return P, min(L_bar) * sum(w)

    def sharpened(self, P, beta):
        """Not in the paper: P squared over each class's share, and beta with a mean of 1."""
        beta = beta / beta.mean()
        shares = (beta[:, None] * P).mean(dim=0)
        Q = P**2 / (shares + 1e-4)
        return Q / Q.sum(dim=1, keepdim=True), beta

    def iteration(self, sources, x_t, warming_up=False, before_ast=False):
        """Lines 3 to 9, on what line 2 sampled. Returns the loss of each update."""
        # 3: update F and C using Eq. 1 with source data.
        losses = [self.update(self.L_src(sources), self.optimiser_F, self.optimiser_C)]
        if warming_up:
            return losses

        # 4: update C with Eq. 2.
        if self.intra:
            loss = self.L_src(sources) - self.L_intra(self.p(x_t))
            losses.append(self.update(loss, self.optimiser_C))

        # 5 and 6: compute L_intra and L_inter. 7: update F with Eq. 7.
        if self.intra or (self.inter and self.M > 1):
            p = self.p(x_t)
            L_intra = self.L_intra(p) if self.intra else 0
            L_inter = self.L_inter(p) if self.inter and self.M > 1 else 0
            losses.append(self.update(L_intra + self.alpha * L_inter, self.optimiser_F))

        if self.ast and not before_ast:
            # 8: compute the pseudo labels with Eq. 8.
            with torch.no_grad():
                P, beta = self.pseudo_labels(self.p(x_t))
                if self.ast_scale is None:
                    P, beta = self.sharpened(P, beta)
            # 9: update F and C with Eq. 10.
            L_AST = sum(beta * (kl(p_a, P) + kl(p_b, P)) for p_a, p_b in self.p(x_t)).mean()
            weight = self.ast_weight if self.ast_scale is None else self.ast_scale
            losses.append(self.update(weight * L_AST, self.optimiser_F, self.optimiser_C))
        return losses
