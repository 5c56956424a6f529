"""The photo library: which enrolled people are in which photo, and clusters ("groups") of the unknown faces."""
