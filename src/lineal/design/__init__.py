"""How columns are stored, shifted and scaled."""
