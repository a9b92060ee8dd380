"""Who arrives when, with what lengths."""
