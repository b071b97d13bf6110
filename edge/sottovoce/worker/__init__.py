"""The child processes that analyse audio and extract features, and the stages that connect them to the store."""
