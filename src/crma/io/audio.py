"""Reading sound files, as one channel at a given rate."""

import io
import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crma.config import limits

type Sound = str | bytes | None  # a path, a file's content, or an empty cell

# The last line's formats cannot be decoded. They are listed so that such files are reported.
AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au"),
    *(".m4a", ".aac", ".wma"),
)


def is_sound(content: bytes) -> bool:
    starts = (b"fLaC", b"OggS", b"ID3", b"\xff\xfb", b"\xff\xf3", b"\xff\xe3")
    return content.startswith(starts) or content[8:12] in (b"WAVE", b"AIFF")


def rate_and_seconds(path: Sound) -> tuple[int, float] | None:
    """Return what a file's header says, or None if it cannot be read."""
    try:
        with _opened(path) as file:
            return file.samplerate, file.frames / file.samplerate
    except ValueError:
        return None


def read(path: Sound, rate: int) -> NDArray[np.float32]:
    """Return the mean of a file's channels, [1, T]. A ValueError says why it cannot be read."""
    from scipy.signal import resample_poly  # slow to import

    with _opened(path) as file:
        if file.frames * rate / file.samplerate > limits.SIGNAL:
            minutes = limits.SIGNAL // rate // 60
            raise ValueError(f"over the limit of {minutes:,} minutes: cut it into clips")
        try:
            sound = file.read(dtype="float32", always_2d=True).mean(1)
        except RuntimeError as error:
            raise ValueError("damaged") from error
    if not len(sound):
        raise ValueError("empty")
    common = math.gcd(rate, file.samplerate)
    return resample_poly(sound, rate // common, file.samplerate // common)[None]


def wav_bytes(sound: NDArray[np.float32], rate: int) -> bytes:
    import soundfile

    content = io.BytesIO()
    soundfile.write(content, sound, rate, format="WAV")
    return content.getvalue()


def _opened(path: Sound) -> Any:
    import soundfile

    if not isinstance(path, bytes) and not os.path.isfile(path or ""):  # A pipe would hang.
        raise ValueError("missing, a broken link, or not a regular file")
    try:
        if isinstance(path, bytes):
            return soundfile.SoundFile(io.BytesIO(path))
        return soundfile.SoundFile(os.fsencode(path or "") if os.name == "posix" else path)
    except RuntimeError as error:
        raise ValueError("damaged, or not WAV, FLAC, OGG, MP3 or AIFF") from error
