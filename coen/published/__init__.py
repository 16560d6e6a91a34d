"""What the published prompt methods share: a prompted second pass, and one training loop."""
