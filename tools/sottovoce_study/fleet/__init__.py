"""The devices of a study: their state, and which of them need attention."""
