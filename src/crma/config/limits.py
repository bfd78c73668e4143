"""The most that crma takes. Each is well above what users bring, and docs/limits.md lists them."""

from crma.errors import CrmaError

PIXELS = 250_000_000  # of one image
COLUMNS = 20_000
NUMBERS = 100_000  # of one row, where it is an array or its categories are spelt out
DENSE = 2_000_000_000  # cells of a sparse file, once its zeros are filled in
CHANNELS = 512  # of a signal
SIGNAL = 10_000_000  # samples of one signal, which is ten minutes of sound
CLASSES = 10_000
DOMAINS = 200  # sources, or values of --domain
CHARACTERS = 10_000_000  # of one cell or text


def at_most(limit: int, found: int, has: str, fix: str) -> None:
    """`has` says what there is too much of, with `{}` for the number."""
    if found > limit:
        before, _, after = has.rpartition("{}")
        raise CrmaError(f"{before}{found:,}{after}, and the limit is {limit:,}. {fix}")


def columns(origin: str, found: int) -> None:
    fix = "Keep fewer, or give them as one array in an .npz file."
    at_most(COLUMNS, found, f"{origin} has {{}} columns", fix)
