"""The search language and the tokeniser."""
