"""The steps of a cycle, each of which goes through the teams that something has changed for."""
