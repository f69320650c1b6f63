"""Stored results in; HTML, tables and figures out."""

from twostage.report.writing import redraw_report, require_own_folder, write_report

__all__ = ["redraw_report", "require_own_folder", "write_report"]
