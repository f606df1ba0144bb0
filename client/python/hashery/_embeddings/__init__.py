"""Pool and update: their arguments, their rules, and their short way for PyTorch."""
