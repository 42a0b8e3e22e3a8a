"""Writing mail: drafts, replies, forwards, and the request to send."""
