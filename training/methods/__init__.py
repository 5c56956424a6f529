"""The learning methods, one algorithm in each module. They neither read files nor print."""
