"""How many drafts to verify."""
