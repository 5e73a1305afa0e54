"""Raw fields, labels and the tables that hold them."""
