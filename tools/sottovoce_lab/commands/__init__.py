"""`sottovoce lab`. Commands import what they need when they run, since a box has none of it."""
