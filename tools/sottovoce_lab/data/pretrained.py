"""The Hugging Face repositories that the recipes download, at the revisions that made the built-in models."""

WHISPER_TINY, WHISPER_TINY_REVISION = "openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af"
PIPER_VOICES, PIPER_VOICES_REVISION = "rhasspy/piper-voices", "787e2bde51f316fdd6727dbe37b765f37c766413"
