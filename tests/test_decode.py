"""Images as people have them decode to what a clean file would."""

import os

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from crma.io import folders
from crma.io.decode import Framing, decode, decode_all
from crma.io.tables.kinds import ColumnSpec
from crma.modalities import ReadContext, image
from crma.modalities.image import ImagePreprocessor
from crma.progress import Reporter

SIZE = 32
ramp = np.linspace(0, 255, SIZE).round().astype(np.uint8)
COLOUR = np.stack([*np.meshgrid(ramp, ramp), np.full((SIZE, SIZE), 90, np.uint8)], axis=-1)
GREY = COLOUR[..., 0]


def decoded(image, path, **options):
    image.save(path, **options)
    return decode(str(path), Framing(SIZE)).astype(int)


@pytest.mark.parametrize(
    ("name", "mode", "error"),
    [
        ("a.png", "RGB", 0),
        ("a.bmp", "RGB", 0),
        ("a.tiff", "RGB", 0),
        ("a.png", "RGBA", 0),
        ("a.tiff", "CMYK", 0),
        ("a.jpg", "RGB", 3),
        ("a.jpg", "CMYK", 3),
        ("a.webp", "RGB", 3),
    ],
)
def test_formats_and_colour_modes(tmp_path, name, mode, error):
    pixels = decoded(Image.fromarray(COLOUR).convert(mode), tmp_path / name)
    assert np.abs(pixels - COLOUR).mean() <= error


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("grey.png", GREY),
        ("16.png", GREY.astype(np.uint16) * 257),
        ("16.tif", GREY.astype(np.uint16) * 257),
        ("big-endian.tif", (GREY.astype(np.uint16) * 257).astype(">u2")),
        ("12.tif", GREY.astype(np.uint16) * 16),
        ("8.png", GREY.astype(np.uint16)),
        ("signed.tif", GREY.astype(np.int32) * 8 - 1000),
        (
            "overshoot.tif",
            np.interp(GREY, [0, 1, 254, 255], [-0.03, 0.004, 0.996, 1.02]).astype("f"),
        ),
        ("float.tif", GREY.astype(np.float32) / 255),
    ],
)
def test_grey_of_any_depth(tmp_path, name, values):
    pixels = decoded(Image.fromarray(values), tmp_path / name)
    assert np.abs(pixels - GREY[..., None]).max() <= 1


def test_a_palette(tmp_path):
    image = Image.fromarray(COLOUR).quantize()
    assert np.abs(decoded(image, tmp_path / "a.png") - COLOUR).mean() < 4


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_black_ink_on_nothing_is_black_on_white(tmp_path, mode):
    ink = np.zeros((SIZE, SIZE, 4), np.uint8)
    ink[:8, :, 3] = 255
    image = Image.fromarray(ink)
    pixels = decoded(image.quantize() if mode == "P" else image.convert(mode), tmp_path / "a.png")
    assert (pixels[:8] == 0).all() and (pixels[8:] == 255).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff", "a.webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(tmp_path, name, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = Image.fromarray(np.rot90(COLOUR.repeat(2, axis=1), turns))
    assert np.abs(decoded(stored, tmp_path / name, exif=exif) - COLOUR).mean() < 3


@pytest.mark.parametrize("size", [(900, 500), (16, 48)])
def test_any_size(tmp_path, size):
    pixels = decoded(Image.fromarray(COLOUR).resize(size), tmp_path / "a.jpg")
    assert np.abs(pixels - COLOUR).mean() < 4


def test_content_outweighs_the_suffix(tmp_path):
    assert (decoded(Image.fromarray(COLOUR), tmp_path / "a.jpg", format="PNG") == COLOUR).all()


def test_each_unreadable_image_has_a_reason(tmp_path, monkeypatch):
    Image.fromarray(COLOUR).save(tmp_path / "good.jpg")
    Image.new("1", (200, 200)).save(tmp_path / "huge.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "good.jpg").read_bytes()[:-40])
    (tmp_path / "empty.png").touch()
    (tmp_path / "link.png").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.png")
    names = ["good.jpg", "cut.jpg", "empty.png", "huge.png", "link.png", "pipe.png"]
    reasons = decode_all([str(tmp_path / name) for name in names], Framing(SIZE)).unreadable
    expected = {1: "truncated", 2: "damaged", 3: "pixels", 4: "link", 5: "regular"}
    assert reasons.keys() == expected.keys()
    assert all(word in reasons[row] for row, word in expected.items())


@pytest.mark.parametrize("files_for_processes", [1, 1000])
def test_workers_keep_the_order(labs, monkeypatch, files_for_processes):
    monkeypatch.setattr(image, "CHUNK", 5)
    monkeypatch.setattr(image, "FILES_FOR_PROCESSES", files_for_processes)
    (labs / "lab_a/dot/dot03.png").write_text("not a picture")
    listing = folders.list_files(labs / "lab_a")
    context = ReadContext(Reporter(True), torch.device("cpu"))
    domain = ImagePreprocessor((ColumnSpec("image", "image"),), 80).read(listing.to_raw(), context)
    assert (domain.values == decode_all(listing.paths(), Framing(80)).values).all()
    assert list(domain.unreadable) == [15] and 15 not in domain.rows


def test_a_crop_keeps_the_middle_and_a_squeeze_keeps_it_all():
    wide = np.zeros((20, 60, 3), np.uint8)
    wide[:, 18:42] = 200
    assert (decode(wide, Framing(8, "bilinear", crop=1)) == 200).all()
    assert decode(wide, Framing(6, "nearest"))[0, :, 0].tolist() == [0, 0, 200, 200, 0, 0]


@pytest.mark.parametrize(
    "picture",
    [Image.fromarray(COLOUR), COLOUR, COLOUR.astype(int), COLOUR.transpose(2, 0, 1) / 255],
)
def test_images_in_memory(picture):
    for _ in range(2):  # the caller's image stays usable
        assert (decode(picture, Framing(SIZE)) == COLOUR).all()
