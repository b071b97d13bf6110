"""The table of days, trends, and the report's pages."""
