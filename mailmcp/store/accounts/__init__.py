"""Connected mailboxes and their configuration."""
