"""The formula language: parsing, safe evaluation and learned encodings."""
