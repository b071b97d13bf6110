"""The workstation: train, evaluate and benchmark."""

import sottovoce  # noqa: F401  (it disables ONNX Runtime's telemetry, before any module here imports that)
