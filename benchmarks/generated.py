"""Made-up data of any size, for benchmarks that need more than a public set has.

Each writer makes domains `d0`, `d1`, ... in a folder. The last is meant as the target.
"""

import numpy as np
import polars as pl
from PIL import Image

WORDS = [
    f"{a}{b}"
    for a in ["re", "un", "de", "in", "ex", "pre", "con", "dis", "over", "out"]
    for b in ["turn", "form", "cover", "tract", "duct", "vent", "port", "press"]
]


def embeddings(folder, rows, domains=6, width=512, classes=345):
    """Classes with several modes each, in correlated noise. Each domain turns and moves them."""
    rng = np.random.default_rng(0)
    scales = (np.arange(1, width + 1) ** -0.4).astype("f")
    centres = rng.standard_normal((classes, 1, width), "f") + 0.8 * rng.standard_normal(
        (classes, 3, width), "f"
    )
    basis = np.linalg.qr(rng.standard_normal((width, width)))[0].astype("f")
    for at in range(domains):
        size, shares = rows // domains, rng.dirichlet(np.full(classes, 4))
        y = rng.choice(classes, size, p=shares)
        style = 0.6 * rng.standard_normal((classes, width), "f") + rng.standard_normal(width, "f")
        x = centres[y, rng.integers(3, size=size)] + style[y]
        x += 5 * rng.standard_normal((size, width), "f")
        np.savez(folder / f"d{at}.npz", x=(x * scales) @ basis, y=y)


def table(folder, rows, domains=5):
    """Twenty numbers and four categories, with gaps; five classes that a curved rule decides."""
    rng = np.random.default_rng(0)
    rule, effects = rng.normal(size=(23, 5)), rng.normal(size=(4, 8, 5))
    for at in range(domains):
        size = rows // domains
        z, codes = rng.normal(size=(size, 20)), rng.integers(8, size=(4, size))
        curved = np.column_stack([z * 0.5 ** (np.arange(20) / 4), z[:, :3] * z[:, 3:6]])
        scores = curved @ rule + 0.4 * sum(e[c] for e, c in zip(effects, codes, strict=True))
        x = z * rng.uniform(0.8, 1.25, 20) + rng.normal(0, 0.3, 20)
        x[:, ::5], x[rng.random(x.shape) < 0.01] = np.exp(x[:, ::5]), np.nan
        columns = {f"n{k}": x[:, k].round(3) for k in range(20)}
        columns |= {f"c{k}": np.array(WORDS)[codes[k] + 8 * k] for k in range(4)}
        labels = np.array(list("abcde"))[(scores + 0.3 * rng.gumbel(size=scores.shape)).argmax(1)]
        pl.DataFrame(columns | {"label": labels}).fill_nan(None).write_csv(folder / f"d{at}.csv")


def texts(folder, rows, domains=4):
    rng = np.random.default_rng(0)
    moods = (["awful", "broken", "dull", "poor"], ["superb", "sturdy", "lovely", "great"])
    for at in range(domains):
        y = rng.integers(2, size=rows // domains)
        own = WORDS[20 * at : 20 * at + 20]
        lines = [
            " ".join(rng.permutation([*rng.choice(own, 16), *rng.choice(moods[k], 3)])) for k in y
        ]
        pl.DataFrame({"text": lines, "label": y}).write_csv(folder / f"d{at}.csv")


def images(folder, rows, domains=5, side=32, classes=10):
    """JPEG files of a pattern for each class, moved about, in each domain's own colours."""
    rng = np.random.default_rng(0)
    patterns = rng.random((classes, 6, 6)) < 0.5
    for at in range(domains):
        paper, ink = rng.uniform(20, 100, 3), rng.uniform(60, 140, 3)
        for k in range(classes):
            (folder / f"d{at}/{k}").mkdir(parents=True)
        for number in range(rows // domains):
            k, (down, right), canvas = number % classes, rng.integers(5, size=2), np.zeros((16, 16))
            canvas[down : down + 12, right : right + 12] = patterns[k].repeat(2, 0).repeat(2, 1)
            pixels = paper + ink * canvas[..., None] + rng.normal(0, 25, (16, 16, 3))
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.resize((side, side), Image.Resampling.NEAREST).save(
                folder / f"d{at}/{k}/{number}.jpg"
            )
