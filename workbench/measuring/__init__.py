"""Clocks, devices and statistics: what generation records and the profiler reads."""
