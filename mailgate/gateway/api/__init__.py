"""What commands and pages may do with a home. It works on the store, with or without a gateway."""
