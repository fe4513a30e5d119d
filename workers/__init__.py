"""The worker process, which reads the log, trains models and publishes their versions."""
