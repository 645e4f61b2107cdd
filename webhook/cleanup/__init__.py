"""`berth cleanup`: takes back what Berth wrote, once it is uninstalled or switched off."""
