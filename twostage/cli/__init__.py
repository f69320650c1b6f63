"""The command line: parse, call the API, print."""

import io
import os
import sys
from typing import Any

import click

from twostage._runtime.garbage import collect_seldom
from twostage._runtime.messages import log_to_stderr, printable
from twostage.cli import caches, models, sweeps, validation
from twostage.errors import ArgumentError, TwostageError
from twostage.version import VERSION


class _UserError(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        # The settings below affect the whole process, so the command line makes them and the library does not.
        log_to_stderr()
        # Pillow returns blocks this large to the system when freed. Smaller ones would pile up in each thread.
        os.environ.setdefault("PILLOW_BLOCK_SIZE", "64m")
        # OpenCV brings its own OpenBLAS, whose threads would each spin for a tenth of a second as it loads.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
        collect_seldom()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except ArgumentError as error:
            raise _UserError(printable(error.message)) from error
        except TwostageError as error:
            raise _UserError(printable(str(error))) from error
        except MemoryError as error:
            raise _UserError(f"out of memory: {error}. Use fewer --jobs or a smaller input.") from error
        except KeyboardInterrupt:
            click.echo("\nStopped. Finished work is kept, and the same command resumes.", err=True)
            ctx.exit(130)


main = click.version_option(VERSION, prog_name="twostage")(
    _Commands(
        "twostage",
        [
            sweeps.demo,
            caches.fetch,
            caches.embed,
            caches.import_features,
            caches.info,
            caches.audit,
            sweeps.techniques,
            sweeps.balance_all,
            sweeps.redraw,
            models.train,
            models.predict,
            validation.evaluate,
            validation.explain,
            models.export,
            sweeps.finetune,
        ],
        help="Compare class-balancing techniques on cached image features. Start with `twostage demo`.",
        context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110},
    )
)
