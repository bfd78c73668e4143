"""Finding the sources whose labels are noise."""

import numpy as np
import torch

from crma.data.adaptation import AdaptationData
from crma.data.domain import DomainData
from crma.nn.shallow import unit_normalised

NEIGHBOURS, ROWS, OTHERS_ROWS = 10, 1000, 3000  # of a source, and of all that judge it
# The standard error of a skill is about this over the root of the samples and the classes. Under a
# dominant class, each sample of another counts for this many.
ERROR_SCALE, RARE_SAMPLE_WORTH = 1.4, 4
# A source is noise if its skill is within so many standard errors of 0, and clearly under this
# part of what the better sources reach.
STANDARD_ERRORS, PART_OF_USUAL, USUAL_QUANTILE = 2.5, 0.4, 0.75
NO_NEIGHBOUR = -2  # below any cosine


def noisy_sources(data: AdaptationData, rng: np.random.Generator) -> list[str]:
    """Return the sources whose labels follow neither from their own nearby rows nor others'."""
    if len(data.sources) < 2:
        return []
    sources = [source.subsample(ROWS, rng) for source in data.sources]
    judges = [source.subsample(OTHERS_ROWS // len(sources), rng) for source in sources]
    skills = [
        max(
            0,
            *(
                _skill(source, by, data.n_classes)
                for by in ([source], judges[:i] + judges[i + 1 :])
            ),
        )
        for i, source in enumerate(sources)
    ]
    return [
        source.name
        for i, source in enumerate(sources)
        if _is_noise(source, skills[i], np.quantile(np.delete(skills, i), USUAL_QUANTILE))
    ]


def _is_noise(source: DomainData, skill: float, usual_skill: float) -> bool:
    counts = np.bincount(source.y)
    # A subject's rows tell no more than one row does.
    in_rarer_classes = len(np.unique(source.subjects[source.y != counts.argmax()]))
    n_telling = min(len(np.unique(source.subjects)), RARE_SAMPLE_WORTH * in_rarer_classes)
    if source.from_target or not n_telling:
        return False
    error = ERROR_SCALE / np.sqrt(n_telling * (np.count_nonzero(counts) - 1))
    return bool(skill < STANDARD_ERRORS * error and skill + error < PART_OF_USUAL * usual_skill)


def _skill(source: DomainData, judges: list[DomainData], n_classes: int) -> float:
    """Return the correlation of a source's labels with those of its neighbours among `judges`."""
    x, judges_x = (
        unit_normalised(torch.from_numpy(np.concatenate([domain.x for domain in side])))
        for side in ([source], judges)
    )
    subjects = np.concatenate([judge.subjects for judge in judges])
    same_subject = torch.from_numpy(source.subjects[:, None] == subjects)
    cosines = (x @ judges_x.T).masked_fill(same_subject, NO_NEIGHBOUR)
    similarity, nearest = cosines.topk(min(NEIGHBOURS, len(judges_x)))
    judges_y = torch.from_numpy(np.concatenate([judge.y for judge in judges]))
    zeros = torch.zeros(len(x), n_classes)
    votes = zeros.scatter_add(1, judges_y[nearest], (similarity > NO_NEIGHBOUR).float())
    truth = zeros.scatter(1, torch.from_numpy(source.y)[:, None], 1)
    votes, truth = ((each - each.mean(0)).flatten() for each in (votes, truth))
    return float(torch.cosine_similarity(votes, truth, dim=0))
