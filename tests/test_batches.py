from itertools import islice

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from crma.data import augment
from crma.data.batches import BLOCK, Batches
from crma.data.domain import DomainData


def pool(first, images):
    """Flat images whose grey level names them."""
    levels = np.arange(first, first + images, dtype=np.uint8)
    return DomainData(
        np.tile(levels[:, None, None, None], (1, 4, 4, 3)), np.arange(images), np.arange(images)
    )


def batches(sizes, size, augmented=False, target=True):
    return Batches(
        [pool(50 * i, images) for i, images in enumerate(sizes)],
        pool(200, 7) if target else None,
        size=size,
        seed=3,
        augmented=augmented,
        device=torch.device("cpu"),
    )


@given(st.lists(st.integers(1, 30), min_size=1, max_size=3), st.integers(2, 12))
def test_images_keep_their_labels_and_are_drawn_evenly(sizes, size):
    drawn = list(islice(batches(sizes, size).starting_at(0), BLOCK + 5))
    labels = torch.cat([batch.labels for batch in drawn], dim=1)
    levels = torch.cat([batch.sources[:, 0, 0, 0].view(-1, size) for batch in drawn], dim=1)
    for i, images in enumerate(sizes):
        assert torch.equal(levels[i].long(), labels[i] + 50 * i)
        times = labels[i].bincount(minlength=images)
        assert times.max() - times.min() <= 1
    assert all(len(batch.target) == size and batch.target.min() >= 200 for batch in drawn)


@given(st.integers(0, 2 * BLOCK))
def test_a_batch_depends_only_on_its_step(step):
    stream = batches([9, 20], 4, augmented=True)
    reached, jumped = (
        next(islice(stream.starting_at(0), step, None)),
        next(stream.starting_at(step)),
    )
    torch.testing.assert_close(vars(reached), vars(jumped), rtol=0, atol=0)


def test_methods_meet_the_same_sources_with_or_without_a_target():
    seeing, blind = (next(batches([9, 20], 4, True, t).starting_at(3)) for t in (True, False))
    assert torch.equal(seeing.sources, blind.sources) and len(blind.target) == 0


def test_statistics_come_from_the_target_or_else_from_all_sources():
    def levels(target):
        images = torch.cat(list(batches([3, 2], 4, True, target).unaugmented(100)))
        return images.unique().tolist()

    assert levels(target=True) == list(range(200, 207))
    assert levels(target=False) == [0, 1, 2, 50, 51]


def test_a_change_moves_and_relights_as_it_says():
    images = torch.zeros(1, 3, 8, 8)
    images[..., 4, 4] = 100
    shift, gain, offsets = [1, 0, 2 / 8, 0, 1, 0], 2, [10] * 3 * augment.PATCHES**2
    changed = augment.weak(images, torch.tensor([[*shift, gain, *offsets]]))
    expected = torch.full_like(images, 10)
    expected[..., 4, 3] = 210
    torch.testing.assert_close(changed, expected)


def test_augmentation_keeps_colours_and_sides():
    images = torch.zeros(200, 3, 16, 16)
    images[:, 0, :, :8], images[:, 2, :, 8:] = 200, 200  # red on the left, blue on the right
    changes = torch.from_numpy(augment.draw_weak(np.random.default_rng(0), (200,)))
    changed = augment.weak(images, changes)
    assert (changed[:, :, 8, 1].argmax(1) == 0).all() and (
        changed[:, :, 8, 14].argmax(1) == 2
    ).all()
    assert len(changed.unique(dim=0)) == 200
