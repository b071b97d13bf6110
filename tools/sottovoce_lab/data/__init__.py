"""What the recipes learn from: corpora, simulated rooms and synthetic voices."""
