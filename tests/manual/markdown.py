def table(header, rows):
    """Return a Markdown table. A bar in a cell is escaped, which works inside code too."""
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def document(*blocks):
    return "\n\n".join(block.strip() for block in blocks if block) + "\n"
