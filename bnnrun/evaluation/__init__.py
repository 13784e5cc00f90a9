"""The one prediction path, and what is measured with it."""
