"""The data directory: an SQLite database, the ARFF tables and clips that it describes, and the consent policy.

Start with `store` (the only writer), `policy` (what may be stored) and `transaction` (how a write survives a crash).
Nothing here imports numpy, so that `status` starts quickly.
"""
