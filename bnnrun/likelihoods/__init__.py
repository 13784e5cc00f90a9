"""Everything that differs between predicting classes and predicting numbers."""

CONFIDENCE_BINS = 15
