"""Recording, training and timing real models. The only package that imports torch."""

from collections.abc import Callable

OnProgress = Callable[[str, int, int], None]  # task, done, total
