"""Files and request bodies to batches, and answers to bytes."""
