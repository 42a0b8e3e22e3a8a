"""Runs the parsers of mime/ in other processes, so that no mail or file can stall or exhaust a replica."""
