"""Recommendation of right symbols (items) to left symbols (users)."""
