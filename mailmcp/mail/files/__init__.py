"""Moves whole files in and out without passing them through the model: by a link, or a local folder."""
