"""The command `cache`."""

import click


@click.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
def cache(action: str) -> None:
    """Show or clear the embeddings and int8 encoders that are kept between runs.

    Set CRMA_CACHE to keep them in another folder.
    """
    from rich.filesize import decimal

    from crma.cli import display
    from crma.encoders import cache

    if action == "clear":
        display.text(f"Freed {decimal(cache.clear())} in {cache.root()}.")
    else:
        display.cached(cache.entries(), cache.root())
