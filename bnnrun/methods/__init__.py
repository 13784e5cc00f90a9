"""One file a method. Each exports `Options`; see docs/extending.md."""
