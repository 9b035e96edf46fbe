"""The report and the words for its findings, drawn from a run folder."""
