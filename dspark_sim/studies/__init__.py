"""Jobs that call the simulator repeatedly."""
