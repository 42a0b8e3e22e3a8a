"""The word index, and the queries that search and count the mirror."""
