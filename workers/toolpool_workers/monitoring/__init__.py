"""Health and metrics. A worker loads the server and the exporter only when it is asked for them."""
