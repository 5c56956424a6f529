"""Classifying pictures with model folders, over HTTP and from files."""
