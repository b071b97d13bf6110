"""Provisioning: from a roster of homes to the files that install each box at its first boot."""
