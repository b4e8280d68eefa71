import unittest

from shop import Stock, best_sellers, change, parse_order, total


class TestStock(unittest.TestCase):
    def setUp(self):
        self.stock = Stock()
        self.stock.add("pen", 3)

    def test_starts_empty(self):
        self.assertEqual(len(Stock()), 0)

    def test_adds_up(self):
        self.stock.add("pen")
        self.assertEqual(self.stock.count("pen"), 4)

    def test_counts_nothing_of_an_unknown_item(self):
        self.assertEqual(self.stock.count("pad"), 0)

    def test_removes_some(self):
        self.stock.remove("pen", 2)
        self.assertEqual(self.stock.count("pen"), 1)

    def test_removes_all(self):
        self.stock.remove("pen", 3)
        self.assertEqual(len(self.stock), 0)

    def test_refuses_to_remove_too_many(self):
        with self.assertRaises(KeyError):
            self.stock.remove("pen", 4)

    def test_refuses_to_add_none(self):
        with self.assertRaisesRegex(ValueError, "positive"):
            self.stock.add("pen", 0)


class TestPrices(unittest.TestCase):
    def test_total_of_nothing(self):
        self.assertEqual(total([]), 0)

    def test_total(self):
        self.assertEqual(total([199, 250, 1]), 450)

    def test_discount(self):
        self.assertEqual(total([1000], discount=15), 850)

    def test_discount_rounds_down(self):
        self.assertEqual(total([199], discount=10), 179)

    def test_no_change(self):
        self.assertEqual(change(0), [])

    def test_one_of_each_coin(self):
        self.assertEqual(change(41), [25, 10, 5, 1])

    def test_change_adds_up(self):
        for cents in range(1, 100, 7):
            with self.subTest(cents=cents):
                self.assertEqual(sum(change(cents)), cents)


class TestOrders(unittest.TestCase):
    def test_empty_order(self):
        self.assertEqual(parse_order(""), {})

    def test_two_items(self):
        self.assertEqual(parse_order("12 pens, 1 pad"), {"pens": 12, "pad": 1})

    def test_capitals(self):
        self.assertEqual(parse_order("2 Pens"), {"pens": 2})

    def test_repeated_item(self):
        self.assertEqual(parse_order("2 pens, 3 pens"), {"pens": 5})

    def test_best_seller(self):
        self.assertEqual(best_sellers([{"pen": 1, "pad": 2}, {"pen": 4}], 1), ["pen"])

    def test_ties_go_by_name(self):
        self.assertEqual(best_sellers([{"pen": 2}, {"ink": 2, "pad": 1}], 2), ["ink", "pen"])
