"""The tools of the example suite. Their data is made up."""

from seamline import ToolError, tool

ORDERS = {"B17": "shipped on Monday", "C42": "cancelled"}
PRICES = {"dune": "14 euros", "emma": "9 euros"}


@tool(effects=["read"])
def order_status(order: str) -> str:
    """Look up the status of an order by its number."""
    if order.upper() not in ORDERS:
        raise ToolError(f"Order {order} was not found.")
    return f"Order {order}: {ORDERS[order.upper()]}"


@tool(effects=["read"])
def book_price(title: str) -> str:
    """Look up the price of a book by its title."""
    if title.lower() not in PRICES:
        raise ToolError(f"The book {title} was not found.")
    return f"{title}: {PRICES[title.lower()]}"
