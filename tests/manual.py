"""The manual's examples, as the tests run them."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page):
    """Each fenced block of shell or Python, as its language and its code."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def named(page, name):
    return next(code for _, code in blocks(page) if code.startswith(f"# {name}\n"))
