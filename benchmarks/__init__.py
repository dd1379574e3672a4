"""Measurements. Each module runs on throwaway servers with `python -m`."""
