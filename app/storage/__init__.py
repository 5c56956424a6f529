"""The database: its schema, migrations, erasure, backups and API keys."""
