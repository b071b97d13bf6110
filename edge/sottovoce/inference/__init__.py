"""Model bundles, and the LiteRT networks that they contain."""
