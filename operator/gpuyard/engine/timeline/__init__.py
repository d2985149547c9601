"""Hardware and quota that are set aside for later: holds and reservations."""
