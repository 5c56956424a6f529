"""The papers' experiments. Each paper has a module whose `reproduce` runs its trials and writes its results page."""
