"""The hardware beside the microphones: LED ring, button and sensors."""
