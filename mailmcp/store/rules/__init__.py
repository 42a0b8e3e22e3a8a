"""Rules as they are stored, the mail that they are offered, and what they match."""
