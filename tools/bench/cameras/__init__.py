"""Size and speed on the footage of real cameras, beside the ways in which robot data is kept."""
