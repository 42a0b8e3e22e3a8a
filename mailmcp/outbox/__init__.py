"""The way of a mail from `send_draft` to the Sent folder."""
