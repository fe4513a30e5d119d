"""Turn the records of a request into log entries."""
