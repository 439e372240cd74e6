"""Non-adaptive attacks, one per module, and the shared projected descent loop."""
