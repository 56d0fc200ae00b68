"""Answering for Services, which have no containers behind them."""
