"""Files on their way in or out by a link."""
