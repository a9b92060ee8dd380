"""Other programs' cost tables, in and out."""
