"""Drafters behind one interface, and their checkpoints."""
