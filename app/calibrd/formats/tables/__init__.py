"""Tables in every format. Each reader gives a `table.Table`, and `table.read_table` makes a batch of it."""
