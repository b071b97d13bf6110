"""The long-running process and its interfaces: systemd, Prometheus and MQTT."""
