"""Results in; HTML, tables and figures out."""

from twostage.report.writing import write_report

__all__ = ["write_report"]
