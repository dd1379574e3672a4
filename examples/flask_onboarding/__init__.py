"""Signs a customer up: a workspace, a charge, a welcome email and a first project."""
