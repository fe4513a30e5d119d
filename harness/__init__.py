"""Start real servers and send them requests, for the tests and the benchmarks."""
