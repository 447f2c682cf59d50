"""Fine-tunes a small language model on a text file."""
