"""Keeping each kind's feed current, and noticing when one is not."""
