"""The routes of few-shot models. Each needs a key that manages its collection, and sees only that collection."""
