"""These fail on purpose: the agent is to mend averages.py."""

import unittest

from averages import median


class Median(unittest.TestCase):
    def test_values_in_any_order(self):
        self.assertEqual(median([9, 1, 5]), 5)

    def test_an_even_number_of_values(self):
        self.assertEqual(median([1, 2, 4, 9]), 3)
