"""What the service does, each thing written once, whoever asks for it."""
