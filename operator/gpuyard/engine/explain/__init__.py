"""What statuses and messages say. It reads the state between cycles, and decides nothing."""
