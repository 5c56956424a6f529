"""HTTP and processes: what the routes of every feature stand on."""
