"""A shop's stock, prices and orders."""

import re
from collections import Counter


class Stock:
    def __init__(self):
        self._counts = Counter()

    def __len__(self):
        return len(+self._counts)

    def add(self, item, count=1):
        if count <= 0:
            raise ValueError("count must be positive")
        self._counts[item] += count

    def remove(self, item, count=1):
        if count > self._counts[item]:
            raise KeyError(item)
        self._counts[item] -= count

    def count(self, item):
        return self._counts[item]


def total(prices, discount=0):
    """The sum in cents, less a percentage, rounded down."""
    return sum(prices) * (100 - discount) // 100


def change(cents):
    """The fewest coins that make up this amount, largest first."""
    coins = []
    for coin in (25, 10, 5, 1):
        coins += [coin] * (cents // coin)
        cents %= coin
    return coins


def parse_order(text):
    """`2 pens, 1 pad` as a dict."""
    order = Counter()
    for count, item in re.findall(r"(\d+) (\w+)", text):
        order[item.lower()] += int(count)
    return dict(order)


def best_sellers(orders, top):
    """The items that sold most. Ties go by name."""
    sold = sum(map(Counter, orders), Counter())
    return sorted(sold, key=lambda item: (-sold[item], item))[:top]
