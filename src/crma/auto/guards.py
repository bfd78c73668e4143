"""Finding the sources whose labels are noise."""

import numpy as np
import torch

from crma.data.task import Source, Task
from crma.nn.shallow import on_sphere

NEIGHBOURS, LOOKED_AT = 10, 1000


def noisy_sources(task: Task, rng: np.random.Generator) -> list[str]:
    """Sources whose labels follow neither from their own nearby rows nor from others'."""
    if len(task.sources) < 2:
        return []
    own = [source.sample(LOOKED_AT, rng) for source in task.sources]
    few = [source.sample(3 * LOOKED_AT // len(own), rng) for source in own]
    skills = [
        max(_skill(source, [source], task), _skill(source, few[:at] + few[at + 1 :], task), 0)
        for at, source in enumerate(own)
    ]
    noisy = []
    for at, source in enumerate(own):
        counts = np.bincount(source.truth)
        # A subject's rows tell no more than one row does, and a dominant class tells little.
        groups, rarer = source.subjects, source.truth != counts.argmax()
        telling = min(len(np.unique(groups)), 4 * len(np.unique(groups[rarer])))
        if telling and not source.of_target:
            error = 1.4 / np.sqrt(telling * (np.count_nonzero(counts) - 1))
            usual = np.quantile(np.delete(skills, at), 0.75)
            if skills[at] < 2.5 * error and skills[at] + error < 0.4 * usual:
                noisy.append(source.name)
    return noisy


def _skill(source: Source, judges: list[Source], task: Task) -> float:
    """The correlation of a source's labels with those of its rows' neighbours among `judges`."""
    ours, theirs = (
        on_sphere(torch.from_numpy(np.concatenate([each.pool.taken() for each in side])))
        for side in ([source], judges)
    )
    groups = np.concatenate([judge.subjects for judge in judges])
    same = torch.from_numpy(source.subjects[:, None] == groups)
    likeness, near = (ours @ theirs.T).masked_fill(same, -2).topk(min(NEIGHBOURS, len(theirs)))
    labels = torch.from_numpy(np.concatenate([judge.truth for judge in judges]))
    blank = torch.zeros(len(ours), task.classes)
    votes = blank.scatter_add(1, labels[near], (likeness > -2).float())
    truth = blank.scatter(1, torch.from_numpy(source.truth)[:, None], 1)
    votes, truth = ((each - each.mean(0)).flatten() for each in (votes, truth))
    return float(torch.cosine_similarity(votes, truth, dim=0))
