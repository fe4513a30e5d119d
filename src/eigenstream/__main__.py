"""``python -m eigenstream``."""

from eigenstream.cli import main

main()
