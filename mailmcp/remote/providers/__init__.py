"""What is particular to each mail provider: presets, discovery and sign-in."""
