"""The stored tables in columnar form: their daily summaries, and a study's Parquet data set."""
