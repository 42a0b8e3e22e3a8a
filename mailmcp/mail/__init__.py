"""What a caller can do, with every access check."""
