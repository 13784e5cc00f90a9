"""The one trainer, and the processes that run it."""
