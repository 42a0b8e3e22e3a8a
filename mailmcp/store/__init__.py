"""All SQL, and the only place that knows SQLite from PostgreSQL."""
