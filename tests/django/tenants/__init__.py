"""The test project under django-tenants."""
