"""Search without SQL: the query language, the terms of the index, and ranking."""
