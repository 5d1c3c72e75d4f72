"""The record of a run, and the views of it: console, figures, W&B. Never imports torch."""
