"""Limits on what runs may spend, with prices and a ledger that processes share."""

from seamline_budget._conditions import Condition
from seamline_budget._ledger import Charge, Grant, Ledger, LedgerError, Reservation
from seamline_budget._plugin import Budget
from seamline_budget._prices import Price
from seamline_budget._sqlite import SqliteLedger

__all__ = ["Budget", "Charge", "Condition", "Grant", "Ledger", "LedgerError", "Price", "Reservation", "SqliteLedger"]
