"""The demo's data: digits printed in matplotlib's fonts, and scikit-learn's handwritten ones."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from sklearn.datasets import load_digits

SIDE, PER_CLASS = 32, 60  # Small images, and few of them, keep the demo quick.
# Each source has its own fonts, ink and paper.
SOURCES = {
    "sans": (
        ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "cmss10"),
        (250, 250, 250),
        (20, 20, 25),
    ),
    "serif": (
        ("STIXGeneral", "STIXGeneralItalic", "STIXGeneralBolIta", "DejaVuSerif"),
        (255, 225, 130),
        (25, 40, 90),
    ),
    "mono": (
        ("DejaVuSansMono", "DejaVuSansMono-BoldOblique", "cmtt10"),
        (130, 255, 150),
        (10, 45, 20),
    ),
}


def write_sources(folder: Path) -> None:
    rng = np.random.default_rng(0)
    font_folder = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    for source, (names, ink, paper) in SOURCES.items():
        fonts = [ImageFont.truetype(font_folder / f"{name}.ttf", 48) for name in names]
        for digit in "0123456789":
            (folder / source / digit).mkdir(parents=True)
            for number in range(PER_CLASS):
                glyph = _glyph(digit, fonts[number % len(fonts)], rng)
                image = Image.new("RGB", glyph.size, paper)
                image.paste(ink, mask=glyph)
                image.save(folder / source / digit / f"{number:02}.png")


def write_target(unlabelled: Path, answers: Path) -> None:
    """Write each image twice: unlabelled to adapt to, and in its class's folder to score on."""
    digits = load_digits()
    for number, (values, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        image = Image.fromarray((values * 255 / 16).round().astype(np.uint8))
        for folder in (unlabelled, answers / str(label)):
            folder.mkdir(parents=True, exist_ok=True)
            image.save(folder / f"{number:04}.png")


def _glyph(digit: str, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> Image.Image:
    """Return a digit's mask, with a random stroke weight, tilt, width and blur."""
    page = Image.new("L", (80, 80))
    ImageDraw.Draw(page).text((40, 40), digit, 255, font, "mm", stroke_width=int(rng.integers(3)))
    page = page.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
    page = page.crop(page.getbbox())
    height = int(rng.integers(SIDE - 4, SIDE + 1))
    width = min(SIDE, round(height * page.width / page.height * rng.uniform(0.8, 1.2)))
    mask = Image.new("L", (SIDE, SIDE))
    mask.paste(page.resize((width, height)), ((SIDE - width) // 2, (SIDE - height) // 2))
    return mask.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5)))
