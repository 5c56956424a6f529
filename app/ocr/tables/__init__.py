"""Finds the tables on a page, and reads them cell by cell.

Unless a docstring says otherwise, positions are rectified coordinates: the unit is the page's median digit height, x
runs along the rows and y along the columns, and a point is the complex number x + iy.
"""
