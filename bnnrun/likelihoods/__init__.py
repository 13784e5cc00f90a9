"""Everything that differs between predicting classes and predicting numbers."""
