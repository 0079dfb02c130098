"""Multiplies matrices of a given number with NumPy, and prints an entry of the product."""

import sys

import numpy

SIZE = 600
matrix = numpy.full((SIZE, SIZE), float(sys.argv[1]))
for _ in range(100):
    product = matrix @ matrix
print(round(product[0, 0] / SIZE))
