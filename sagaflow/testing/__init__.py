"""Throwaway servers and processes for tests, benchmarks and the demo."""
