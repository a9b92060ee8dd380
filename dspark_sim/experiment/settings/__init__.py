"""The experiment format, and the Python policies that it can name."""
