"""Signs releases and publishes them for devices to download."""
