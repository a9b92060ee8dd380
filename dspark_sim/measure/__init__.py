"""Recording from real models. The only package that imports torch."""
