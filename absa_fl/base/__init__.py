"""`absa-fl base`, which trains the general model that other runs start from."""
