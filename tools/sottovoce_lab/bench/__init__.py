"""Times the product through the interfaces that its users call."""
