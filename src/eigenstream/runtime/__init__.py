"""How the processes of the service start, stop, log and share their metrics."""
