"""Who is speaking: speaker models, diarisation, identification and the gate."""
