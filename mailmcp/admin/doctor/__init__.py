"""The checks behind `mailmcp doctor`."""
