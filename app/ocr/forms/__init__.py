"""Forms: templates, the alignment of a page with a template's reference image, and checks of sums."""
