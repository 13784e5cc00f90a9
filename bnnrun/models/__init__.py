"""Plain networks that know nothing of any method. Each file exports `Options`."""
