"""Readers of the files that users bring: suites, thresholds and labels."""
