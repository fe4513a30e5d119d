"""Code shared by pair and n-gram models: count tables, their SVD, and probabilities computed from both."""
