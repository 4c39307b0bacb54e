"""Prints one month's sales as JSON: python figures.py 2026-03"""

import csv
import json
import sys
from collections import Counter
from pathlib import Path

month, by_product = sys.argv[1], Counter()
with Path("sales.csv").open(encoding="utf-8-sig", newline="") as file:
    for row in csv.DictReader(file):
        if row["date"].startswith(f"{month}-"):
            by_product[row["product"]] += float(row["amount"])
if not by_product:
    sys.exit(f"sales.csv has no sales in {month!r}. Give the month as YYYY-MM.")
amounts = {product: round(amount, 2) for product, amount in by_product.items()}
print(json.dumps({"total": round(by_product.total(), 2), "by_product": amounts}))
