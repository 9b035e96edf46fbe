"""Cloud, anchors and edges: `anchors` with drift and migration, and `specialists`."""
