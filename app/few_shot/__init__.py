"""Few-shot models: photo classifiers that are fitted on demand from stored examples."""
