"""The owner's pages and the OAuth routes."""
