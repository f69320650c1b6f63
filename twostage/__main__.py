"""`python -m twostage`."""

from twostage.cli import main

main(prog_name="twostage")
