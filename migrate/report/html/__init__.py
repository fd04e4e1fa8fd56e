"""The assessment as one HTML page that needs no network."""
