"""The run folder and the console: everything that a run writes."""
