"""Whether a policy is lossless."""
