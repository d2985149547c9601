"""Showing the engine what the feeds bring: jobs, pods, hardware and configuration."""
