"""What a drafter proposed and what survived."""
