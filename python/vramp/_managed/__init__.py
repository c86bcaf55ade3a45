"""`vramp.managed_array`: leases, the array on them, and its export to other libraries."""
