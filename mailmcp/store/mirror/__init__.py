"""Writing the mirror. Only a mailbox's one worker does, so nothing here races with itself."""
