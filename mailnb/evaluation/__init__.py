"""Measuring the filter on labelled mail, in memory. Nothing here changes the live model."""
