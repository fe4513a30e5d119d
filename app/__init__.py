"""The HTTP API server: it appends writes to the log and serves queries from published versions."""
