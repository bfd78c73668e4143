"""How crma behaves as a process: its start, its exit statuses, and its place under torchrun."""

import gc
import io
import os
import sys
from typing import Any

import click

from crma.errors import CrmaError

# Importing PyTorch makes a million objects that live until the end. With its usual thresholds the
# collector would walk them again and again, and unless they are frozen, once more on the way out.
GC_THRESHOLDS = (200_000, 50, 100)
INTERRUPTED = 130  # the shell's exit status for Ctrl-C


class Program(click.Group):
    """A group of commands that reports any problem a user can fix as a message, not a traceback."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Tune the process in ways that a library should not, and run the command."""
        gc.set_threshold(*GC_THRESHOLDS)
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # large tensors fault in far fewer pages
        if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it is in a code page
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().__call__(*args, **kwargs)
        finally:
            if "triton" not in sys.modules:  # which would report its frozen objects as leaks
                gc.freeze()

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            trains = ctx.invoked_subcommand in ("adapt", "benchmark", "demo")
            click.echo("\nStopped." + " The same command resumes the run." * trains, err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:
            raise  # click ends quietly on this
        except OSError as error:
            where = f"{error.filename}: " if error.filename else ""
            message = f"{where}{error.strerror or error}. Check the path, permissions and space."
        except MemoryError:
            message = "Out of memory. Lower --batch-size or --image-size."
        except CrmaError as error:
            message = str(error)
        from crma.progress import printable

        raise click.ClickException(printable(message))


def torchrun_rank() -> int | None:
    """Return this process's rank as `ranks.process_group` finds it, without importing PyTorch."""
    is_shared = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ
    return int(os.environ.get("RANK", 0)) if is_shared else None


def must_be_alone(what: str) -> None:
    # A cluster's scheduler may set the other variables for jobs that do not work together.
    if torchrun_rank() is not None and "TORCHELASTIC_RUN_ID" in os.environ:
        raise CrmaError(f"{what} runs in a single process. Run it without torchrun.")
