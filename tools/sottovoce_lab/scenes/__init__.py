"""Seeded recordings of a simulated sitting room, with reference annotations, on which the product is measured."""
