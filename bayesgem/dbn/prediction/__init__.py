"""What a fitted model says of new rows: predictions, forecasts, responses and slopes."""
