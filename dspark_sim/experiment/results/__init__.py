"""From the points' metrics to tables, sentences, warnings and a folder."""
