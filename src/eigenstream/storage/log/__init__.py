"""The write-ahead log, the dead-letter queue and worker coordination, on SQLite or Redis."""
