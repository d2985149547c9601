"""All that the engine knows, as one graph of objects, and the only code that counts it."""
