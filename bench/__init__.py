"""Benchmarks of minirt beside other runtimes."""

import os
import sys

# By default the peers report their use over the network, which no test or benchmark should do.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
