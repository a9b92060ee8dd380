"""From records to summaries, intervals and frontiers."""
