"""An equality-saturation optimizer for tensor programs."""
