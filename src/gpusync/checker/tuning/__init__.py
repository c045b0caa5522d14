"""Find the weakest orders and scopes under which a kernel loses no ordering."""
