"""Shows the owner what an outgoing mail's recipients will see, given only its bytes."""
