"""Voice samples on request: enrolment, and the prompted voice check."""
