"""Splits, metrics, intervals, calibration and the audit, for both training stages."""
