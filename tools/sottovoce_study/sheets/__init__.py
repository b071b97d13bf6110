"""Reads the tables that users supply, as CSV or xlsx, and the dates and numbers in their cells."""
