"""Reading files of request arrivals and lengths."""
