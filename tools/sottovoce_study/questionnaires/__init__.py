"""Reads questionnaire scores from a survey tool's export or a plain sheet, and joins them to the days they cover."""
