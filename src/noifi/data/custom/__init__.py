"""User-provided recordings: file discovery, labelling, reading and suggested preprocessing options."""
