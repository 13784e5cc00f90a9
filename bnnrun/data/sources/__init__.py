"""One file a kind of dataset. Each exports `Options`."""
