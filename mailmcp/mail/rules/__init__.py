"""Rules: making them, telling whether one can run, and running them on mail that arrives."""
