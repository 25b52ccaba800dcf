"""Everything that needs a clock: timing, calibration, and cost models side by side."""
