"""From a sample to a checked and validated map."""
