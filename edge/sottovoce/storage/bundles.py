"""Loads the model bundle in a user's directory."""

from pathlib import Path

from sottovoce.inference.bundle import Bundle


def load_bundle(directory: str | Path = "") -> Bundle:
    """Returns the bundle in `directory`, converted in memory if an earlier release wrote it.

    An empty `directory` gives the built-in bundle.
    """
    if not directory:
        return Bundle()
    from sottovoce.storage.migrations.bundles import migrate_bundle  # LiteRT's schema is slow to import

    return migrate_bundle(Bundle(directory))
