"""What an owner can do. The CLI and the pages both call it, so it holds no prompts and no HTML."""
